#pragma once

#include <chrono>
#include <cstddef>
#include <list>
#include <vector>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

#include "server/engine/interrupt.h"

namespace gpuferry::server {

// Lets only a few bulk streams run at a time, in rotation. Were all to run, they would move less in
// total, and a small call would queue behind them for a core. A turn lapses by itself, so a holder
// that is stuck delays nobody for long. Thread-safe.
class BulkScheduler {
 public:
  using Clock = std::chrono::steady_clock;

  // One stream's place in the rotation. For one thread.
  class Holder {
   public:
    explicit Holder(BulkScheduler& scheduler) : scheduler_(scheduler) {}
    Holder(const Holder&) = delete;
    Holder& operator=(const Holder&) = delete;
    ~Holder() { Release(); }

    // True if it has a turn, or could take one without overtaking anybody.
    bool TryHold();
    absl::Status Wait(const Interrupt& interrupt);
    void Release();
    // The most streams there were for each turn while it waited; 0 if it never did.
    size_t crowding() const { return crowding_; }

   private:
    bool TakeIfFree() ABSL_EXCLUSIVE_LOCKS_REQUIRED(scheduler_.mutex_);

    BulkScheduler& scheduler_;
    size_t index_ = 0;
    size_t crowding_ = 0;
    Clock::time_point end_;
  };

  BulkScheduler(size_t count, Clock::duration length) : length_(length), ends_(count) {}

 private:
  const Clock::duration length_;
  absl::Mutex mutex_;
  std::vector<Clock::time_point> ends_ ABSL_GUARDED_BY(mutex_);  // A turn that has ended is free.
  std::list<absl::CondVar*> waiters_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpuferry::server
