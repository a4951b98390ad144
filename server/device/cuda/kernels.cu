#include "server/device/cuda/kernels.h"

namespace gpuferry::server {
namespace {

template <typename T, int kWidth>
struct alignas(sizeof(T) * kWidth) Vector {
  T lane[kWidth];
};

// No __restrict__: the output may be one of the inputs.
template <typename T, int kWidth>
__global__ void __launch_bounds__(kBlockThreads)
    Fma(const T* a, const T* b, const T* c, T* out, uint64_t count) {
  using V = Vector<T, kWidth>;
  const uint64_t first = uint64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  const uint64_t vectors = count / kWidth;
  for (uint64_t i = first; i < vectors; i += uint64_t{gridDim.x} * kBlockThreads) {
    const V x = reinterpret_cast<const V*>(a)[i];
    const V y = reinterpret_cast<const V*>(b)[i];
    V z = reinterpret_cast<const V*>(c)[i];
#pragma unroll
    for (int k = 0; k < kWidth; ++k) z.lane[k] = fma(x.lane[k], y.lane[k], z.lane[k]);
    reinterpret_cast<V*>(out)[i] = z;
  }
  if (const uint64_t i = vectors * kWidth + first; i < count) out[i] = fma(a[i], b[i], c[i]);
}

template <typename T, int kWidth>
cudaError_t Launch(const T* a, const T* b, const T* c, T* out, uint64_t count, uint64_t max_blocks,
                   cudaStream_t stream) {
  const unsigned blocks = BlocksFor((count - 1) / kWidth + 1, max_blocks);
  void* args[] = {&a, &b, &c, &out, &count};
  return cudaLaunchKernel(Fma<T, kWidth>, dim3(blocks), dim3(kBlockThreads), args, 0, stream);
}

__device__ uint64_t Nanoseconds() {
  uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void __launch_bounds__(kBlockThreads)
    Busy(const uint8_t* in, uint8_t* out, uint64_t count, uint64_t nanoseconds) {
  const uint64_t start = Nanoseconds();
  const uint64_t i = uint64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  const uint64_t vectors = count / sizeof(uint4);
  if (i < vectors) {
    const uint4 x = reinterpret_cast<const uint4*>(in)[i];
    reinterpret_cast<uint4*>(out)[i] = {~x.x, ~x.y, ~x.z, ~x.w};
  }
  if (const uint64_t tail = vectors * sizeof(uint4) + i; tail < count) out[tail] = ~in[tail];
  while (i == 0 && Nanoseconds() - start < nanoseconds) __nanosleep(200);
}

__global__ void __launch_bounds__(kBlockThreads)
    Copy(const uint8_t* in, uint8_t* out, uint64_t count) {
  const uint64_t first = uint64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  const uint64_t vectors = count / sizeof(uint4);
  for (uint64_t i = first; i < vectors; i += uint64_t{gridDim.x} * kBlockThreads)
    reinterpret_cast<uint4*>(out)[i] = reinterpret_cast<const uint4*>(in)[i];
  if (const uint64_t tail = vectors * sizeof(uint4) + first; tail < count) out[tail] = in[tail];
}

__global__ void Chase(const uint32_t* chain, uint32_t* out, uint64_t count) {
  uint32_t at = 0;
  for (uint64_t i = 0; i < count; ++i) at = __ldcv(chain + at);
  *out = at;
}

}  // namespace

cudaError_t LaunchCopy(const void* in, void* out, uint64_t count, cudaStream_t stream) {
  // They keep 512 KiB in flight, several times what the link holds.
  const unsigned blocks = BlocksFor(count / sizeof(uint4) + 1, 128);
  void* args[] = {&in, &out, &count};
  return cudaLaunchKernel(Copy, dim3(blocks), dim3(kBlockThreads), args, 0, stream);
}

cudaError_t LaunchChase(const void* chain, void* out, uint64_t count, cudaStream_t stream) {
  void* args[] = {&chain, &out, &count};
  return cudaLaunchKernel(Chase, dim3(1), dim3(1), args, 0, stream);
}

cudaError_t LaunchBusy(const void* in, void* out, uint64_t count, uint64_t nanoseconds,
                       cudaStream_t stream) {
  const uint64_t blocks = count / (sizeof(uint4) * kBlockThreads) + 1;
  void* args[] = {&in, &out, &count, &nanoseconds};
  return cudaLaunchKernel(Busy, dim3(blocks), dim3(kBlockThreads), args, 0, stream);
}

template <typename T>
cudaError_t LaunchFma(const T* a, const T* b, const T* c, T* out, uint64_t count,
                      uint64_t max_blocks, cudaStream_t stream) {
  const auto bits = [](const T* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  const bool aligned = (bits(a) | bits(b) | bits(c) | bits(out)) % 16 == 0;
  return aligned ? Launch<T, 16 / sizeof(T)>(a, b, c, out, count, max_blocks, stream)
                 : Launch<T, 1>(a, b, c, out, count, max_blocks, stream);
}

template cudaError_t LaunchFma(const float*, const float*, const float*, float*, uint64_t, uint64_t,
                               cudaStream_t);
template cudaError_t LaunchFma(const double*, const double*, const double*, double*, uint64_t,
                               uint64_t, cudaStream_t);

}  // namespace gpuferry::server
