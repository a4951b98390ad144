#include "gpuferry/statistics.h"

#include <algorithm>
#include <cmath>

namespace gpuferry {

Statistics Statistics::Of(std::vector<absl::Duration> samples) {
  std::ranges::sort(samples);
  const size_t count = samples.size();
  const auto at = [&](size_t index) { return absl::ToDoubleMilliseconds(samples[index]); };
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += at(i);
  const double mean = sum / static_cast<double>(count);
  double squares = 0;
  for (size_t i = 0; i < count; ++i) squares += (at(i) - mean) * (at(i) - mean);
  return {.count = static_cast<uint32_t>(count),
          .mean_ms = mean,
          .min_ms = at(0),
          .median_ms = (at((count - 1) / 2) + at(count / 2)) / 2,
          .p99_ms = at((99 * count + 99) / 100 - 1),
          .max_ms = at(count - 1),
          .stddev_ms = count > 1 ? std::sqrt(squares / static_cast<double>(count - 1)) : 0};
}

}  // namespace gpuferry
