#include "server/engine/bench/benchmark_turn.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "gpuferry/measuring.h"

namespace gpuferry::server {
namespace {

constexpr absl::Duration kMaxWait = absl::Seconds(20);

}  // namespace

absl::StatusOr<BenchmarkTurn> BenchmarkTurn::Take(Engine& engine, Interrupt interrupt) {
  for (const Stopwatch watch; watch.elapsed() < kMaxWait;
       absl::SleepFor(PollPeriod(watch.elapsed()))) {
    if (auto share = engine.benchmarks().TryTake(1)) {
      return BenchmarkTurn(*std::move(share), engine.jobs().Start(), std::move(interrupt));
    }
    GF_RETURN_IF_ERROR(Annotate(interrupt(), "while waiting for another benchmark"));
  }
  return absl::AbortedError(absl::StrCat("another benchmark has kept the device for ",
                                         absl::FormatDuration(kMaxWait), "; try again later"));
}

absl::Status BenchmarkTurn::Check() const {
  GF_RETURN_IF_ERROR(CheckBenchmarkTime(watch_.elapsed()));
  return interrupt_();
}

}  // namespace gpuferry::server
