#pragma once

// Turns a call into launches. Each uses the compiled kernel if that is ready by then.

#include <cuda_runtime_api.h>

#include "server/device/cuda/loops/loop_cache.h"

namespace gpuferry::server::loops {

struct ArrangedCall {
  CudaContext& context;
  cudaStream_t stream;
  const LoopCall& call;
  const LoweredLoop& loop;
  const Arrangement& arrangement;
  const CachedKernel& kernel;
};

// As launches of some milliseconds.
absl::Status LaunchInPieces(const ArrangedCall& work, Workbench& workbench);

// For at most 2^30 points. A reduction leaves the result of each part, side by side.
absl::Status LaunchAtOnce(const ArrangedCall& work, uint64_t max_blocks);

}  // namespace gpuferry::server::loops
