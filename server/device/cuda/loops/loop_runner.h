#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "server/device/cuda/loops/loop_cache.h"
#include "server/device/device.h"

namespace gpuferry::server::loops {

// Its operands are the program's inputs, and then its output.
Loop LoopOf(const Program& program);

// Launches loops: on the interpreter at first, and on compiled kernels once those are ready. A
// device has one, which is thread-safe.
class LoopRunner {
 public:
  LoopRunner(CudaContext& context, int architecture, CompileMode mode)
      : context_(context), cache_(context, architecture, mode) {}

  absl::Status Run(const LoopCall& call, cudaStream_t stream, Workbench& workbench);

  // An ExpressionKernel, which is a loop with one axis.
  std::shared_ptr<const Kernel> MakeKernel(const Program& program);

  // Loads the interpreter by running it on 8 bytes of device memory.
  absl::Status WarmUp(std::byte* scratch, cudaStream_t stream);

 private:
  CudaContext& context_;
  LoopCache cache_;
};

}  // namespace gpuferry::server::loops
