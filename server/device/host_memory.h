#pragma once

#include <cstdint>
#include <memory>

#include "server/device/device.h"

namespace gpuferry::server {

// The RAM that this process may use: the machine's, or its container's limit if that is lower.
uint64_t HostMemoryBytes();

// Ordinary memory that reads as zero. Copies can use it, but a GPU's kernels cannot.
absl::StatusOr<std::unique_ptr<Memory>> AllocatePageable(uint64_t size);

}  // namespace gpuferry::server
