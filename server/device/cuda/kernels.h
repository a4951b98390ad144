#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace gpuferry::server {

// T is float or double. Requires count > 0.
template <typename T>
cudaError_t LaunchFma(const T* a, const T* b, const T* c, T* out, uint64_t count,
                      cudaStream_t stream);

// See BusyKernel. Requires count > 0.
cudaError_t LaunchBusy(const void* in, void* out, uint64_t count, uint64_t nanoseconds,
                       cudaStream_t stream);

}  // namespace gpuferry::server
