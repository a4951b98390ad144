#pragma once

// The steps of a sort. A Key is uint32_t or uint64_t, and no count is 0.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace gpuferry::server::on_cuda {

inline constexpr int kMaxShortRow = 2048;

// Rows and where their result goes, which is one of `sorted` and `indices`. The other is null.
template <typename Key>
struct SortRows {
  const Key* keys;
  Key* sorted;
  int64_t* indices;
  int count;  // of all keys
  int length;
};

// Sorts rows of up to kMaxShortRow in shared memory.
template <typename Key>
cudaError_t SortShortRows(SortRows<Key> rows, cudaStream_t stream);

// Sorts stably by the low `bits` of the keys. The values may both be null. With no workspace, it
// only sets the size that that needs.
template <typename Key>
cudaError_t RadixSort(void* workspace, size_t& workspace_bytes, const Key* keys, Key* sorted_keys,
                      const uint32_t* values, uint32_t* sorted_values, int count, int bits,
                      cudaStream_t stream);

// out[i] = positions[i] / length, or i if there are no positions.
cudaError_t WriteRowNumbers(const uint32_t* positions, uint32_t* out, int count, int length,
                            cudaStream_t stream);

// Writes the result, given the position among all keys of each of its elements.
template <typename Key>
cudaError_t ApplyOrder(SortRows<Key> rows, const uint32_t* positions, cudaStream_t stream);

}  // namespace gpuferry::server::on_cuda
