#pragma once

#include <algorithm>
#include <functional>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace gpuferry::server {

// Polled by long work and long waits, on the caller's thread and with no lock held. An error
// ends the work and becomes its result.
using Interrupt = std::function<absl::Status()>;

// How long a wait goes on before its next poll. It grows, or a thousand waiters would fill the
// cores.
inline absl::Duration PollPeriod(absl::Duration waited) {
  return std::clamp(waited / 2, absl::Milliseconds(5), absl::Milliseconds(200));
}

}  // namespace gpuferry::server
