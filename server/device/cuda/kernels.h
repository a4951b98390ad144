#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdint>

namespace gpuferry::server {

inline constexpr unsigned kBlockThreads = 256;

// The blocks for a grid-stride loop over `items`, of which there is at least one.
inline unsigned BlocksFor(uint64_t items, uint64_t most) {
  return std::min<uint64_t>((items - 1) / kBlockThreads + 1, most);
}

// T is float or double. Requires count > 0.
template <typename T>
cudaError_t LaunchFma(const T* a, const T* b, const T* c, T* out, uint64_t count,
                      uint64_t max_blocks, cudaStream_t stream);

// See BusyKernel. Requires count > 0.
cudaError_t LaunchBusy(const void* in, void* out, uint64_t count, uint64_t nanoseconds,
                       cudaStream_t stream);

// See CopyKernel and ChaseKernel. Both require count > 0.
cudaError_t LaunchCopy(const void* in, void* out, uint64_t count, cudaStream_t stream);
cudaError_t LaunchChase(const void* chain, void* out, uint64_t count, cudaStream_t stream);

}  // namespace gpuferry::server
