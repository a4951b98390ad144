#pragma once

#include <memory>

#include "absl/status/statusor.h"

#include "server/device/device.h"

namespace gpuferry::server {

// Fails with the cause if this machine has no usable GPU of that number.
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal);

}  // namespace gpuferry::server
