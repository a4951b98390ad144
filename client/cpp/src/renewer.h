#pragma once

#include <mutex>
#include <set>
#include <string>
#include <thread>

#include "absl/time/time.h"

#include "client/cpp/src/connections.h"

namespace gpuferry {

// Keeps buffers from expiring, from a thread that starts with the first one. Thread-safe.
class Renewer {
 public:
  Renewer(Connections& connections, absl::Duration ttl) : connections_(connections), ttl_(ttl) {}

  void Add(const std::string& id);
  void Remove(const std::string& id);

 private:
  void Run(const std::stop_token& stop);

  Connections& connections_;
  absl::Duration ttl_;  // only for the thread
  std::mutex mutex_;
  std::set<std::string> ids_;
  std::jthread thread_;
};

}  // namespace gpuferry
