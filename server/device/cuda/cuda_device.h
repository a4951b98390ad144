#pragma once

#include <memory>

#include "absl/status/statusor.h"

#include "server/device/device.h"

namespace gpuferry::server {

// Fails with the cause if this machine has no usable GPU of that number. Without
// `use_memory_pool` it allocates as it must on a GPU that has no pools.
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal, bool use_memory_pool = true);

}  // namespace gpuferry::server
