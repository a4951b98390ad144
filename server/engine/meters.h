#pragma once

#include <atomic>
#include <cstdint>

namespace gpuferry::server {

// Figures that only the daemon's metrics read. Thread-safe.
struct Meters {
  struct LinkSpeed {
    std::atomic<double> bytes_per_second = 0;
    std::atomic<int64_t> unix_seconds = 0;  // 0 until it has been measured
  };

  // Read from shared buffers, and written to them.
  std::atomic<uint64_t> shared_bytes_in = 0;
  std::atomic<uint64_t> shared_bytes_out = 0;
  LinkSpeed to_device;
  LinkSpeed from_device;
};

}  // namespace gpuferry::server
