#pragma once

#include <deque>
#include <memory>
#include <set>
#include <thread>

#include "absl/synchronization/mutex.h"

#include "server/rpc/direct/direct_connection.h"
#include "server/rpc/lobby.h"

namespace gpuferry::server {

// Carries the method table over direct connections. Each has a thread while it is in use, and
// otherwise waits in the lobby.
class DirectServer {
 public:
  // Close the lobby before destroying this.
  DirectServer(const Facilities& daemon, const Security& security, Lobby& lobby, size_t listeners,
               int max_connections);
  // Cancels the calls that are still open.
  ~DirectServer();

  static bool Recognizes(const Arrival& arrival) { return arrival.first_byte == kDirectPreface[0]; }
  // Does not block.
  void Take(Arrival arrival);

 private:
  void StartServing(std::unique_ptr<DirectConnection> connection);
  void Serve(std::unique_ptr<DirectConnection> connection);

  const Facilities& daemon_;
  const Security& security_;
  Lobby& lobby_;
  std::deque<Budget> places_;  // for each listener
  absl::Mutex mutex_;
  std::set<Link*> in_use_ ABSL_GUARDED_BY(mutex_);
  int threads_ ABSL_GUARDED_BY(mutex_) = 0;
  std::jthread heart_;
};

}  // namespace gpuferry::server
