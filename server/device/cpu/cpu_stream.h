#pragma once

#include <memory>

#include "server/device/device.h"

namespace gpuferry::server {

// A queue with a thread of its own.
std::unique_ptr<Stream> MakeCpuStream();
std::unique_ptr<Event> MakeCpuEvent();

}  // namespace gpuferry::server
