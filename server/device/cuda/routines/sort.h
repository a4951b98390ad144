#pragma once

#include <span>

#include "server/device/cuda/context.h"
#include "server/device/primitives.h"

namespace gpuferry::server::on_cuda {

// It refuses rows of 2^31 elements or more.
absl::Status RunSort(CudaContext& context, const RoutineCall& call, cudaStream_t stream,
                     Workbench& workbench);

inline constexpr uint64_t kSortWarmUpBytes = 8 << 20;

// Loads the kernels, by sorting in that much device memory.
absl::Status WarmUpSort(CudaContext& context, std::span<std::byte> memory, cudaStream_t stream);

}  // namespace gpuferry::server::on_cuda
