#pragma once

#include <algorithm>
#include <atomic>
#include <random>
#include <string>

namespace gpuferry {

// What a ring knows of the others on its host; see kRingHeader. Thread-safe.
struct RingCrowd {
  // This ring's part of `threads`.
  int Share(int threads) const { return std::max(1, threads / std::max(1, busy.load())); }

  const std::string name = std::to_string(std::random_device()());
  std::atomic<int> busy = 1;  // as last heard, this one included
};

}  // namespace gpuferry
