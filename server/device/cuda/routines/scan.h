#pragma once

#include "server/device/cuda/context.h"
#include "server/device/primitives.h"

namespace gpuferry::server::on_cuda {

absl::Status RunScan(CudaContext& context, const RoutineCall& call, cudaStream_t stream,
                     Workbench& workbench);

// Loads the kernels.
absl::Status WarmUpScan(CudaContext& context);

}  // namespace gpuferry::server::on_cuda
