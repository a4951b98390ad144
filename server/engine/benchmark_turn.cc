#include "server/engine/benchmark_turn.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

#include "gpuferry/status_macros.h"
#include "gpuferry/text.h"

namespace gpuferry::server {
namespace {

constexpr absl::Duration kMaxWait = absl::Seconds(20);
constexpr uint64_t kMaxVolume = 4096 * kGiB;

}  // namespace

absl::Status BenchmarkTurn::CheckVolume(uint64_t bytes) {
  if (bytes <= kMaxVolume) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the benchmark would copy ", FormatBytes(bytes),
                                                 ", but the limit is ", FormatBytes(kMaxVolume),
                                                 "; lower the size or the count"));
}

absl::StatusOr<BenchmarkTurn> BenchmarkTurn::Take(Engine& engine, Interrupt interrupt) {
  for (const Stopwatch watch; watch.elapsed() < kMaxWait; absl::SleepFor(absl::Milliseconds(5))) {
    if (auto share = engine.benchmarks().TryTake(1)) {
      return BenchmarkTurn(*std::move(share), std::move(interrupt));
    }
    GF_RETURN_IF_ERROR(Annotate(interrupt(), "while waiting for another benchmark"));
  }
  return absl::AbortedError(absl::StrCat("another benchmark has kept the device for ",
                                         absl::FormatDuration(kMaxWait), "; try again later"));
}

absl::Status BenchmarkTurn::Check() const {
  if (watch_.elapsed() < kMaxRunTime) return interrupt_();
  return absl::DeadlineExceededError(absl::StrCat(
      "a benchmark may take ", absl::FormatDuration(kMaxRunTime), "; lower the size or the count"));
}

}  // namespace gpuferry::server
