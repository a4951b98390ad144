#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>

#include "absl/time/time.h"

#include "gpuferry/timing.h"

namespace gpuferry {

struct ClientOptions {
  // HOST:PORT or unix:PATH. If empty: $GPUFERRY_SERVER, or else 127.0.0.1:7455.
  std::string address;
  // The most connections, from 1 to 64. Each is opened when it is first needed.
  int connections = 8;
  absl::Duration connect_timeout = absl::Seconds(3);
};

// How a transfer or computation went.
struct Report {
  // The daemon's view. Stages are summed over the stripes; the total is the longest stripe's.
  Timing timing;
  int stripes = 0;
};

struct CallOptions {
  absl::Time deadline = absl::InfiniteFuture();
  std::stop_token stop;
  // Called as bytes move, from any thread but never from two at once. It must not throw.
  std::function<void(uint64_t done_bytes, uint64_t total_bytes)> progress;
  // Filled in on success.
  Report* report = nullptr;
};

}  // namespace gpuferry
