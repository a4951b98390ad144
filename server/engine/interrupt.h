#pragma once

#include <functional>

#include "absl/status/status.h"

namespace gpuferry::server {

// Polled by long work and long waits, on the caller's thread and with no lock held. An error
// ends the work and becomes its result.
using Interrupt = std::function<absl::Status()>;

}  // namespace gpuferry::server
