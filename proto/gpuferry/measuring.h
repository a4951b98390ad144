#pragma once

// What the daemon's benchmarks and the client's have in common.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "absl/status/statusor.h"

#include "gpuferry/array.h"
#include "gpuferry/statistics.h"

namespace gpuferry {

inline constexpr uint64_t kMaxBenchmarkBytes = 4 * kGiB;
inline constexpr uint32_t kDefaultIterations = 100;
inline constexpr absl::Duration kMaxBenchmarkTime = absl::Minutes(5);

// How often to repeat one measurement.
struct Repeats {
  absl::Status Check() const;

  // Runs `once` for the warm-up and then for each sample.
  absl::StatusOr<Statistics> Run(const std::function<absl::StatusOr<absl::Duration>()>& once) const;

  std::optional<uint32_t> iterations;  // if absent: 100, or as few as 3 if they are slow
  uint32_t warmup = 1;
};

// Checks that `value`, which is called `name`, is from `least` to `most`.
absl::Status CheckBounds(const char* name, uint64_t value, uint64_t least, uint64_t most);

// Refuses a plan to copy `bytes`, which no link could do in the time allowed.
absl::Status CheckBenchmarkVolume(uint64_t bytes);

// An error once a benchmark has used up its time.
absl::Status CheckBenchmarkTime(absl::Duration elapsed);

// Bytes that neither compress nor repeat.
void FillPattern(std::span<std::byte> bytes);

}  // namespace gpuferry
