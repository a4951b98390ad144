#pragma once

// The loops around an expression. Only NVRTC compiles this file; codegen.cc writes the `Body`:
//
//   struct Body {
//     using Output = ...;
//     template <int kWidth>  // computes vector number i
//     static void Run(const Parameters& p, uint64_t i, Vector<Output, kWidth>& out);
//   };

#include "server/expr/operations.h"

namespace gpuferry::server::operations {

// expression_kernel.cc fills this. `vectors` is 0 unless every pointer is aligned for them.
struct Parameters {
  uint64_t count;
  uint64_t vectors;
  void* output;
  const void* inputs[GF_INPUTS];
  uint64_t scalars[GF_SCALARS];
};

template <typename T, int kWidth>
struct alignas(sizeof(T) * kWidth) Vector {
  T lane[kWidth];
};

template <typename T, int kWidth>
Vector<T, kWidth> Fetch(const void* array, uint64_t i) {
  return static_cast<const Vector<T, kWidth>*>(array)[i];
}

inline uint64_t First() { return uint64_t{blockIdx.x} * GF_THREADS + threadIdx.x; }
inline uint64_t Stride() { return uint64_t{gridDim.x} * GF_THREADS; }

template <typename Body, int kWidth>
void MapRange(const Parameters& p, uint64_t begin, uint64_t end) {
#pragma unroll 1
  for (uint64_t i = begin + First(); i < end; i += Stride()) {
    Vector<typename Body::Output, kWidth> out;
    Body::Run(p, i, out);
    static_cast<decltype(out)*>(p.output)[i] = out;
  }
}

template <typename Body, int kWidth>
void Map(const Parameters& p) {
  MapRange<Body, kWidth>(p, 0, p.vectors);
  MapRange<Body, 1>(p, p.vectors * kWidth, p.count);
}

// Takes `kBatch` vectors at a time, so that their loads are in flight together. Returns where this
// thread has to go on.
template <typename Body, int kWidth, int kBatch, auto kCombine, typename T>
uint64_t ReduceRange(const Parameters& p, uint64_t i, uint64_t end, T& total) {
#pragma unroll 1
  for (; i + (kBatch - 1) * Stride() < end; i += kBatch * Stride()) {
    Vector<T, kWidth> out[kBatch];
#pragma unroll
    for (int j = 0; j < kBatch; ++j) Body::Run(p, i + j * Stride(), out[j]);
#pragma unroll
    for (int k = 0; k < kBatch * kWidth; ++k)
      total = kCombine(total, out[k / kWidth].lane[k % kWidth]);
  }
  return i;
}

// Each block writes one partial result. There are no atomics, so the order is always the same.
template <typename Body, int kWidth, int kBatch, auto kCombine, typename T>
void Reduce(const Parameters& p, T total) {
  const uint64_t rest = ReduceRange<Body, kWidth, kBatch, kCombine>(p, First(), p.vectors, total);
  if constexpr (kBatch > 1) ReduceRange<Body, kWidth, 1, kCombine>(p, rest, p.vectors, total);
  ReduceRange<Body, 1, 1, kCombine>(p, p.vectors * kWidth + First(), p.count, total);

  __shared__ T warps[GF_THREADS / 32];
  for (int step = 16; step > 0; step /= 2)
    total = kCombine(total, __shfl_down_sync(~0U, total, step));
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = total;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int i = 1; i < GF_THREADS / 32; ++i) total = kCombine(total, warps[i]);
  static_cast<T*>(p.output)[blockIdx.x] = total;
}

}  // namespace gpuferry::server::operations
