#include <bit>

#include "server/device/cuda/kernels.h"
#include "server/device/cuda/routines/sort_kernels.h"

namespace gpuferry::server::on_cuda {
namespace {

__device__ unsigned ThreadNumber() { return blockIdx.x * kBlockThreads + threadIdx.x; }

// A bitonic network over rows padded to 2^bits. Positions break ties, which makes it stable and
// puts the padding last.
template <typename Key>
__global__ void __launch_bounds__(kBlockThreads) SortInBlock(SortRows<Key> rows, int bits) {
  __shared__ Key keys[kMaxShortRow];
  __shared__ uint16_t positions[kMaxShortRow];
  const unsigned padded = 1 << bits;
  const unsigned first_row = blockIdx.x * (kMaxShortRow >> bits);
  // Negative for padding.
  const auto place_of = [&](unsigned i) {
    const unsigned place = (first_row + (i >> bits)) * rows.length + (i & (padded - 1));
    return (i & (padded - 1)) < rows.length && place < rows.count ? static_cast<int>(place) : -1;
  };
  for (unsigned i = threadIdx.x; i < kMaxShortRow; i += kBlockThreads) {
    keys[i] = place_of(i) >= 0 ? rows.keys[place_of(i)] : ~Key{0};
    positions[i] = i & (padded - 1);
  }
  __syncthreads();
  for (unsigned run = 2; run <= padded; run *= 2) {
    for (unsigned gap = run / 2; gap > 0; gap /= 2) {
      // The first round mirrors the run, so that all comparisons go the same way.
      const unsigned partner = gap == run / 2 ? run - 1 : gap;
#pragma unroll
      for (unsigned n = 0; n < kMaxShortRow / 2; n += kBlockThreads) {
        const unsigned pair = n + threadIdx.x;
        const unsigned low = 2 * pair - (pair & (gap - 1));
        const unsigned high = low ^ partner;
        const Key a = keys[low];
        const Key b = keys[high];
        if (a < b) continue;
        const uint16_t from_a = positions[low];
        const uint16_t from_b = positions[high];
        if (a == b && from_a < from_b) continue;
        keys[low] = b;
        keys[high] = a;
        positions[low] = from_b;
        positions[high] = from_a;
      }
      __syncthreads();
    }
  }
  for (unsigned i = threadIdx.x; i < kMaxShortRow; i += kBlockThreads) {
    const int place = place_of(i);
    if (place < 0) continue;
    if (rows.sorted != nullptr) {
      rows.sorted[place] = keys[i];
    } else {
      rows.indices[place] = positions[i];
    }
  }
}

__global__ void __launch_bounds__(kBlockThreads)
    NumberRows(const uint32_t* positions, uint32_t* out, int count, int length) {
  const unsigned i = ThreadNumber();
  if (i < count) out[i] = positions != nullptr ? positions[i] / length : i;
}

template <typename Key>
__global__ void __launch_bounds__(kBlockThreads)
    Reorder(SortRows<Key> rows, const uint32_t* positions) {
  const unsigned i = ThreadNumber();
  if (i >= rows.count) return;
  if (rows.sorted != nullptr) {
    rows.sorted[i] = rows.keys[positions[i]];
  } else {
    rows.indices[i] = positions[i] % rows.length;
  }
}

template <typename... Args>
cudaError_t Launch(void (*kernel)(Args...), unsigned blocks, cudaStream_t stream, Args... args) {
  void* pointers[] = {&args...};
  return cudaLaunchKernel(kernel, dim3(blocks), dim3(kBlockThreads), pointers, 0, stream);
}

}  // namespace

template <typename Key>
cudaError_t SortShortRows(SortRows<Key> rows, cudaStream_t stream) {
  const auto bits = static_cast<int>(std::bit_width<unsigned>(rows.length - 1));
  const unsigned blocks = (rows.count / rows.length - 1) / (kMaxShortRow >> bits) + 1;
  return Launch(SortInBlock<Key>, blocks, stream, rows, bits);
}

cudaError_t WriteRowNumbers(const uint32_t* positions, uint32_t* out, int count, int length,
                            cudaStream_t stream) {
  return Launch(NumberRows, BlocksFor(count, count), stream, positions, out, count, length);
}

template <typename Key>
cudaError_t ApplyOrder(SortRows<Key> rows, const uint32_t* positions, cudaStream_t stream) {
  return Launch(Reorder<Key>, BlocksFor(rows.count, rows.count), stream, rows, positions);
}

template cudaError_t SortShortRows(SortRows<uint32_t>, cudaStream_t);
template cudaError_t SortShortRows(SortRows<uint64_t>, cudaStream_t);
template cudaError_t ApplyOrder(SortRows<uint32_t>, const uint32_t*, cudaStream_t);
template cudaError_t ApplyOrder(SortRows<uint64_t>, const uint32_t*, cudaStream_t);

}  // namespace gpuferry::server::on_cuda
