#pragma once

#include <cstdint>
#include <memory>

#include "gpuferry/base/unique_fd.h"
#include "server/device/device.h"

namespace gpuferry::server {

// The RAM that this process may use: the machine's, or its cgroups' limit if that is lower.
uint64_t HostMemoryBytes();

// Ordinary memory that reads as zero. Copies can use it, but a GPU's kernels cannot.
absl::StatusOr<std::unique_ptr<Memory>> AllocatePageable(uint64_t size);

// Makes `mapping` a Memory, without pinning it.
std::unique_ptr<Memory> Adopt(Mapping mapping);

// A file in memory that reads as zero. All of its pages exist and its size is sealed, so that
// whoever else holds it cannot make a mapping fault.
absl::StatusOr<UniqueFd> CreateSealedFile(uint64_t size);

}  // namespace gpuferry::server
