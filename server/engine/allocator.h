#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"

#include "server/device/device.h"
#include "server/engine/budget.h"

namespace gpuferry::server {

// Memory, and the share of the limit that it takes.
struct Allocation {
  Budget::Share share;
  std::unique_ptr<Memory> memory;
};

// Hands out zeroed memory under the daemon's limit. Thread-safe.
class Allocator {
 public:
  Allocator(Device& device, uint64_t device_limit) : device_(device), budget_(device_limit) {}

  absl::StatusOr<Allocation> Allocate(uint64_t size);

  const Budget& budget() const { return budget_; }

 private:
  Device& device_;
  Budget budget_;
};

}  // namespace gpuferry::server
