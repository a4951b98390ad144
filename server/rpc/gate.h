#pragma once

#include <atomic>
#include <cstdint>
#include <limits>

#include "absl/status/statusor.h"

#include "server/device/device.h"
#include "server/engine/budget.h"

namespace gpuferry::server {

// Decides whether a call may start, and counts those that have. Thread-safe.
class Gate {
 public:
  // Held for the length of a call.
  struct Pass {
    Budget::Share call;
    Budget::Share stream;
  };

  Gate(const Device& device, uint32_t max_streams) : device_(device), streams_(max_streams) {}

  absl::StatusOr<Pass> AdmitUnary();
  absl::StatusOr<Pass> AdmitStream();

  // Refuses all later calls.
  void Close() { closed_ = true; }

  uint64_t open_calls() const { return calls_.used(); }
  const Budget& streams() const { return streams_; }

 private:
  const Device& device_;
  Budget calls_{std::numeric_limits<uint64_t>::max()};
  Budget streams_;
  std::atomic<bool> closed_ = false;
};

}  // namespace gpuferry::server
