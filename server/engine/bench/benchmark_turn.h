#pragma once

#include <cstdint>

#include "absl/status/statusor.h"

#include "gpuferry/timing.h"
#include "server/engine/engine.h"
#include "server/engine/interrupt.h"

namespace gpuferry::server {

// The right to run the one benchmark that runs at a time, for a limited while.
class BenchmarkTurn {
 public:
  // Waits a while for an earlier benchmark to end.
  static absl::StatusOr<BenchmarkTurn> Take(const Caller& caller);

  // An error once the caller has gone or the time is up. The time so far counts as its GPU time.
  absl::Status Check() const;

 private:
  BenchmarkTurn(Budget::Share share, JobCounts::Open job, const Caller& caller)
      : share_(std::move(share)), job_(std::move(job)), caller_(&caller) {}

  Budget::Share share_;
  JobCounts::Open job_;
  const Caller* caller_;
  Stopwatch watch_;
  mutable Stopwatch since_check_;
};

// For the holder of the turn: notices other jobs that are open at any time after its construction.
class TrafficWatch {
 public:
  explicit TrafficWatch(Engine& engine) : jobs_(engine.jobs()), ended_(jobs_.ended()) {}
  bool disturbed() const { return jobs_.started() - ended_ > 1; }

 private:
  const JobCounts& jobs_;
  const uint64_t ended_;
};

}  // namespace gpuferry::server
