#pragma once

// Runs arrays through the Pipeline, serially and overlapped. gpuferry.v1.MeasureOverlap describes
// the terms.

#include <cstdint>
#include <optional>
#include <vector>

#include "server/engine/engine.h"

namespace gpuferry::server {

struct OverlapPlan {
  uint32_t arrays = 32;
  uint64_t array_bytes = 64 * kMiB;
  absl::Duration kernel_time = absl::Milliseconds(2);
  uint32_t depth = 4;
};

struct OverlapResult {
  // One entry for each array. Times count from the start of that run's first copy.
  std::vector<StepTimes> serial;
  std::vector<StepTimes> pipelined;
  std::optional<double> both_ways_ms;
  bool verified = true;
  bool disturbed = false;
};

absl::StatusOr<OverlapResult> MeasureOverlap(const Caller& caller, const OverlapPlan& plan);

}  // namespace gpuferry::server
