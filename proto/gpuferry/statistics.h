#pragma once

#include <cstdint>
#include <vector>

#include "absl/time/time.h"

namespace gpuferry {

// gpuferry.v1.Statistics describes the fields.
struct Statistics {
  // Requires at least one sample.
  static Statistics Of(std::vector<absl::Duration> samples);

  uint32_t count = 0;
  double mean_ms = 0;
  double min_ms = 0;
  double median_ms = 0;
  double p99_ms = 0;
  double max_ms = 0;
  double stddev_ms = 0;
};

// 10^9 bytes a second; 0 if no time was measured.
inline double Gbps(uint64_t bytes, double ms) {
  return ms > 0 ? static_cast<double>(bytes) / ms / 1e6 : 0;
}

}  // namespace gpuferry
