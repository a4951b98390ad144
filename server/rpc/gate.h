#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <limits>
#include <string_view>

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

  // `part` is the call's kPartHeader, if it has one.
  absl::StatusOr<Pass> AdmitUnary(std::string_view part = {});
  absl::StatusOr<Pass> AdmitStream();

  // Refuses new work from now on.
  void Close() { closed_ = true; }

  uint64_t open_calls() const { return calls_.used(); }
  // No call is open, and no series seems to be between two calls.
  bool IsQuiet() const;
  const Budget& streams() const { return streams_; }

 private:
  const Device& device_;
  Budget calls_{std::numeric_limits<uint64_t>::max()};
  Budget streams_;
  std::atomic<bool> closed_ = false;
  std::atomic<std::chrono::steady_clock::time_point> busy_until_;
};

}  // namespace gpuferry::server
