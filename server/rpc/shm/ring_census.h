#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"

namespace gpuferry::server {

// Counts the rings that have called lately; see kRingHeader. Thread-safe.
class RingCensus {
 public:
  size_t Count(std::string_view ring) {
    const auto now = std::chrono::steady_clock::now();
    const absl::MutexLock lock(mutex_);
    absl::erase_if(last_call_, [&](const auto& entry) {
      return now - entry.second > std::chrono::milliseconds(100);
    });
    last_call_[std::hash<std::string_view>()(ring)] = now;
    return last_call_.size();
  }

 private:
  absl::Mutex mutex_;
  absl::flat_hash_map<size_t, std::chrono::steady_clock::time_point> last_call_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpuferry::server
