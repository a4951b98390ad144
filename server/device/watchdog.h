#pragma once

#include <memory>

#include "absl/time/time.h"

#include "server/device/device.h"

namespace gpuferry::server {

// Forwards to `device`, which counts as lost once a wait for it has lasted `limit`. That wait goes
// on, since the device may still be using its memory.
std::unique_ptr<Device> WithWatchdog(std::unique_ptr<Device> device, absl::Duration limit);

}  // namespace gpuferry::server
