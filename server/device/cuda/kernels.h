#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace gpuferry::server {

// T is float or double. Requires count > 0.
template <typename T>
cudaError_t LaunchFma(const T* a, const T* b, const T* c, T* out, uint64_t count,
                      cudaStream_t stream);

}  // namespace gpuferry::server
