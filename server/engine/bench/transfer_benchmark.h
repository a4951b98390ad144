#pragma once

// Times copies over the device's link. gpuferry.v1.MeasureTransfers describes the terms.

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "gpuferry/measuring.h"
#include "server/engine/engine.h"

namespace gpuferry::server {

// The values are those of the protocol's enums.
enum class Direction { kToDevice = 1, kFromDevice, kRoundTrip, kBothWays, kDeviceToDevice };
enum class HostMemory { kNone, kPinned, kPageable };

struct TransferPlan {
  std::vector<uint64_t> sizes;
  std::vector<Direction> directions;
  std::vector<HostMemory> host_memory;
  Repeats repeats;
  bool with_probes = false;
};

struct TransferResult {
  Direction direction;
  HostMemory host_memory;
  uint64_t moved_bytes = 0;
  Statistics time;
  bool verified = false;
  bool disturbed = false;
};

struct LinkProbes {
  TransferResult kernel_to_device, kernel_from_device;
  TransferResult duplex_to_device, duplex_from_device;
  TransferResult host_read;
};

struct SizeResult {
  uint64_t size = 0;
  std::vector<TransferResult> results;
  PcieLink link;
  std::optional<LinkProbes> probes;
};

// Calls `report` as each size finishes.
absl::Status MeasureTransfers(const Caller& caller, const TransferPlan& plan,
                              const std::function<void(const SizeResult&)>& report);

}  // namespace gpuferry::server
