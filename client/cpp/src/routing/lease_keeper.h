#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

#include "gpuferry/buffer_info.h"
#include "gpuferry/options.h"

namespace gpuferry {

class DaemonConnection;

// Renews the buffers that are held and frees those that were dropped, from a thread that starts
// with the first one. Thread-safe.
class LeaseKeeper {
 public:
  using FreeingCall = absl::FunctionRef<absl::Status(const std::vector<std::string>& ids)>;

  LeaseKeeper(DaemonConnection& daemon, absl::Duration ttl) : daemon_(daemon), ttl_(ttl) {}
  ~LeaseKeeper();

  void Add(const std::string& id);
  void Remove(const std::string& id);

  // The free waits a moment for a call to carry it, and stays queued until it has been answered.
  void FreeLater(const BufferInfo& buffer);
  bool has_frees() const;
  // Runs a computation with the frees that it can take along.
  absl::Status CarryFrees(const CallOptions& options, FreeingCall call);
  // Sends those queued so far, and waits, but not past a failure or `patience` of silence.
  void AwaitFrees(const CallOptions& options, absl::Duration patience = absl::Seconds(1));

 private:
  using Clock = std::chrono::steady_clock;
  struct Dropped {
    std::string id;
    bool shared;  // Only FreeBuffer can name its session.
    bool on_a_call = false;
  };

  void WakeBy(Clock::time_point time);
  void Run(const std::stop_token& stop);
  void Renew(const CallOptions& options);
  absl::Status SendFrees(size_t most, bool shared_too, FreeingCall call);

  DaemonConnection& daemon_;
  absl::Duration ttl_;  // only for the thread
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::set<std::string> held_;
  std::map<uint64_t, Dropped> dropped_;  // in order
  uint64_t drops_ = 0;
  uint64_t failures_ = 0;
  Clock::time_point due_ = Clock::time_point::max();  // when the thread sends the frees that wait
  std::jthread thread_;
};

}  // namespace gpuferry
