#pragma once

#include <chrono>
#include <string>

namespace gpuferry::bench {

// Starts a relay to `port` on loopback that holds every byte back for `delay` in each direction,
// and returns its address. It runs until the process ends.
std::string StartDelayRelay(int port, std::chrono::nanoseconds delay);

}  // namespace gpuferry::bench
