#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <set>
#include <string>
#include <thread>

#include "absl/time/time.h"

#include "gpuferry/options.h"

namespace gpuferry {

class Session;

// Renews the buffers that are held and frees those that were dropped, from a thread that starts
// with the first one. Thread-safe.
class LeaseKeeper {
 public:
  LeaseKeeper(Session& session, absl::Duration ttl) : session_(session), ttl_(ttl) {}
  ~LeaseKeeper();

  void Add(const std::string& id);
  void Remove(const std::string& id);

  // The free stays queued until the daemon has answered it.
  void FreeLater(const std::string& id);
  bool has_frees() const;
  // Waits for those queued so far, but not past a failure or `patience` of silence.
  void AwaitFrees(const CallOptions& options, absl::Duration patience = absl::Seconds(1));

 private:
  void Start();
  void Run(const std::stop_token& stop);
  void Renew(const CallOptions& options);
  // False if it failed.
  bool FreeSome(const CallOptions& options);

  Session& session_;
  absl::Duration ttl_;  // only for the thread
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::set<std::string> held_;
  std::deque<std::string> dropped_;
  uint64_t freed_ = 0;
  uint64_t failures_ = 0;
  std::jthread thread_;
};

}  // namespace gpuferry
