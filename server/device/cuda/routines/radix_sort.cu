#include <cub/device/device_radix_sort.cuh>

#include "server/device/cuda/routines/sort_kernels.h"

namespace gpuferry::server::on_cuda {

template <typename Key>
cudaError_t RadixSort(void* workspace, size_t& workspace_bytes, const Key* keys, Key* sorted_keys,
                      const uint32_t* values, uint32_t* sorted_values, int count, int bits,
                      cudaStream_t stream) {
  if (values == nullptr) {
    return cub::DeviceRadixSort::SortKeys(workspace, workspace_bytes, keys, sorted_keys, count, 0,
                                          bits, stream);
  }
  return cub::DeviceRadixSort::SortPairs(workspace, workspace_bytes, keys, sorted_keys, values,
                                         sorted_values, count, 0, bits, stream);
}

template cudaError_t RadixSort(void*, size_t&, const uint32_t*, uint32_t*, const uint32_t*,
                               uint32_t*, int, int, cudaStream_t);
template cudaError_t RadixSort(void*, size_t&, const uint64_t*, uint64_t*, const uint32_t*,
                               uint32_t*, int, int, cudaStream_t);

}  // namespace gpuferry::server::on_cuda
