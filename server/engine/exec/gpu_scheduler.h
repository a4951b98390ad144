#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <map>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

#include "gpuferry/timing.h"
#include "server/engine/interrupt.h"
#include "server/engine/quota/account.h"

namespace gpuferry::server {

// Shares the device's time between identities, and counts it. A GPU runs whatever is queued and
// preempts nothing, so heavy work needs a turn before it is queued. The identity that has had the
// least time is next. Light work needs no turn, and its kernels pass those of heavy work.
//
// The nameless identity has no rival, and never waits. Thread-safe.
class GpuScheduler {
 public:
  // Where others wait, a turn lasts this long, and then until its queued work is done.
  static constexpr absl::Duration kQuantum = absl::Milliseconds(10);
  // A holder that has not been Working for this long, or has been for that long, holds nobody up.
  static constexpr absl::Duration kLapse = absl::Milliseconds(50);
  static constexpr absl::Duration kLongestStep = absl::Seconds(5);
  // An identity that is owed time keeps its place for this long between two of its calls.
  static constexpr absl::Duration kLinger = absl::Milliseconds(3);
  // The most time that an identity can be owed for having been idle.
  static constexpr absl::Duration kMaxCredit = absl::Milliseconds(100);

  // Work is counted in operations, and a byte in device memory is one. This is a byte over the
  // link: far less than its true cost, since it leaves the device nearly idle.
  static constexpr int kLinkByteWork = 4;

  struct Rules {
    double heavy_work = 0;  // Less needs no turn.
    size_t width = 1;       // the most turns at once
    bool mixes = false;     // They may be different identities', as a CPU's cores can.
  };

  // For one thread at a time.
  class Turn {
   public:
    // While one lives, the holder is queuing work or waiting for it.
    class Working {
     public:
      explicit Working(Turn& turn) : turn_(turn) { turn_.Renew(+1); }
      Working(const Working&) = delete;
      Working& operator=(const Working&) = delete;
      ~Working() { turn_.Renew(-1); }

     private:
      Turn& turn_;
    };

    Turn(GpuScheduler& scheduler, Account& account) : scheduler_(scheduler), account_(account) {}
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { Release(); }

    bool held() const { return held_; }
    bool IsNeededFor(double work) const { return work >= scheduler_.rules_.heavy_work; }
    // Waits for it. It must not be held.
    absl::Status Take(const Interrupt& interrupt);
    // The holder asks between pieces of its work. If so, it lets that work finish and releases.
    bool IsOver();
    void Release();

   private:
    friend class GpuScheduler;

    void Renew(int change_of_depth);

    GpuScheduler& scheduler_;
    Account& account_;
    bool held_ = false;
    int depth_ = 0;  // of Working scopes
    std::atomic<int64_t> lapses_at_nanoseconds_ = 0;
    // The scheduler's mutex guards the rest.
    bool granted_ = false;
    absl::CondVar woken_;
    absl::Duration granted_at_;
  };

  explicit GpuScheduler(const Rules& rules) : rules_(rules) {}

 private:
  struct Tenant {
    bool IsActive() const { return !holders.empty() || !waiters.empty(); }

    absl::Duration served = -absl::InfiniteDuration();
    std::list<Turn*> holders;
    std::list<Turn*> waiters;
  };

  // All need the lock.
  void ChargeHolders();
  void Enqueue(Turn& turn);
  void Grant(Tenant& tenant, Turn& turn);
  // Grants what it can. Returns the first that still waits, or null.
  Turn* Dispatch();
  bool MayStart(const Tenant& tenant) const;

  const Rules rules_;
  const Stopwatch clock_;
  absl::Mutex mutex_;
  absl::Duration now_;    // by `clock_`, as of the last ChargeHolders
  absl::Duration floor_;  // of what an active tenant has been served; it never falls
  std::map<const Account*, Tenant> tenants_;
  const Account* lingering_ = nullptr;
  absl::Duration lingers_until_;
};

}  // namespace gpuferry::server
