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

absl::StatusOr<BenchmarkTurn> BenchmarkTurn::Take(const Caller& caller) {
  Engine& engine = caller.engine;
  for (const Stopwatch watch; watch.elapsed() < kMaxWait;
       absl::SleepFor(PollPeriod(watch.elapsed()))) {
    if (auto share = engine.benchmarks().TryTake(1)) {
      return BenchmarkTurn(*std::move(share), engine.jobs().Start(), caller);
    }
    GF_RETURN_IF_ERROR(Annotate(caller.interrupt(), "while waiting for another benchmark"));
  }
  return absl::AbortedError(absl::StrCat("another benchmark has kept the device for ",
                                         absl::FormatDuration(kMaxWait), "; try again later"));
}

absl::Status BenchmarkTurn::Check() const {
  caller_->account.AddGpuTime(std::exchange(since_check_, {}).elapsed());
  GF_RETURN_IF_ERROR(CheckBenchmarkTime(watch_.elapsed()));
  return caller_->interrupt();
}

}  // namespace gpuferry::server
