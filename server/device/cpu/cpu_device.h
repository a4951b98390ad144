#pragma once

#include <memory>

#include "server/device/device.h"

namespace gpuferry::server {

// A device that needs no GPU. Its streams are queues on threads, so that work runs late and out
// of step as it does on a GPU, and the same ordering mistakes show.
std::unique_ptr<Device> OpenCpuDevice();

}  // namespace gpuferry::server
