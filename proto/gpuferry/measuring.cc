#include "gpuferry/measuring.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "gpuferry/timing.h"

namespace gpuferry {

absl::Status Repeats::Check() const {
  GF_RETURN_IF_ERROR(CheckBounds("the number of iterations", iterations.value_or(1), 1, 10'000));
  return CheckBounds("the number of warm-up runs", warmup, 0, 1000);
}

absl::StatusOr<Statistics> Repeats::Run(
    const std::function<absl::StatusOr<absl::Duration>()>& once) const {
  for (uint32_t i = 0; i < warmup; ++i) GF_RETURN_IF_ERROR(once().status());
  std::vector<absl::Duration> samples;
  for (const Stopwatch watch; samples.size() < iterations.value_or(kDefaultIterations);) {
    if (!iterations && samples.size() >= 3 && watch.elapsed() >= absl::Milliseconds(30)) break;
    GF_ASSIGN_OR_RETURN(samples.emplace_back(), once());
  }
  return Statistics::Of(std::move(samples));
}

absl::Status CheckBounds(const char* name, uint64_t value, uint64_t least, uint64_t most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(name, " is ", value, ", but must be from ", least, " to ", most));
}

absl::Status CheckBenchmarkVolume(uint64_t bytes) {
  constexpr uint64_t kMost = 4096 * kGiB;
  if (bytes <= kMost) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the benchmark would copy ", FormatBytes(bytes),
                                                 ", but the limit is ", FormatBytes(kMost),
                                                 "; lower the size or the count"));
}

absl::Status CheckBenchmarkTime(absl::Duration elapsed) {
  if (elapsed < kMaxBenchmarkTime) return absl::OkStatus();
  return absl::DeadlineExceededError(absl::StrCat("a benchmark may take ",
                                                  absl::FormatDuration(kMaxBenchmarkTime),
                                                  "; lower the size or the count"));
}

void FillPattern(std::span<std::byte> bytes) {
  const auto word = [](uint64_t offset) {
    const uint64_t x = (offset + 1) * 0x9e3779b97f4a7c15;
    return (x ^ x >> 29) | 1;  // Even a single byte must differ from cleared memory.
  };
  uint64_t offset = 0;
  for (; offset + 8 <= bytes.size(); offset += 8) {
    const uint64_t value = word(offset);
    std::memcpy(&bytes[offset], &value, 8);
  }
  for (; offset < bytes.size(); ++offset) bytes[offset] = static_cast<std::byte>(word(offset));
}

}  // namespace gpuferry
