#include "server/device/cuda/kernels.h"
#include "server/device/cuda/loops/kernel/totals.h"
#include "server/device/cuda/routines/scan_kernels.h"

namespace gpuferry::server::on_cuda {
namespace {

using operations::Complex;

constexpr int kBatch = 4;  // steps whose loads overlap

template <typename To, typename From>
__device__ To As(From value) {
  if constexpr (operations::kIsComplex<To>) {
    return operations::AsComplex<decltype(To::real)>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <typename T>
__device__ T ShuffleFrom(T value, unsigned thread) {
  auto words = BitsAs<loops::Pack<uint32_t, sizeof(T) / 4>>(value);
#pragma unroll
  for (uint32_t& word : words.lane) word = __shfl_sync(~0U, word, thread);
  return BitsAs<T>(words);
}

// Every thread of a warp takes the same number of steps, whether it has elements or not.
template <typename T, typename Total, bool kProduct>
__global__ void __launch_bounds__(kBlockThreads) ScanChunks(const ScanPass pass) {
  const auto merge = [](Total a, Total b) {
    return kProduct ? operations::Multiply(a, b) : operations::Add(a, b);
  };
  const int team_bits = pass.column_bits + pass.lane_bits;
  const int lanes = 1 << pass.lane_bits;
  const unsigned me = threadIdx.x % 32;
  const int lane = me >> pass.column_bits & (lanes - 1);
  const unsigned last_lane = me + ((lanes - 1 - lane) << pass.column_bits);
  const int64_t team =
      pass.first_team + ((int64_t{blockIdx.x} * kBlockThreads + threadIdx.x) >> team_bits);
  const int64_t column = (team % pass.bands << pass.column_bits) + me % (1 << pass.column_bits);
  const int64_t chunk = team / pass.bands % pass.chunks;
  const int64_t outer = team / pass.bands / pass.chunks;
  const bool active = team < pass.end_team && column < pass.inner;
  const int64_t length = active ? min(pass.chunk, pass.length - chunk * pass.chunk) : 0;
  const int64_t start = (outer * pass.length + chunk * pass.chunk) * pass.inner + column;
  const int64_t total_at = team / pass.bands * pass.inner + column;
  auto* totals = static_cast<Total*>(pass.totals);

  bool carries = active && pass.output != nullptr && chunk > 0;
  Total carry = carries ? totals[total_at - pass.inner] : Total{};
  bool restarted = false;
#pragma unroll 1
  for (int64_t done = 0; done < pass.chunk; done += kBatch * lanes) {
    T values[kBatch] = {};
    bool restarts[kBatch] = {};
#pragma unroll
    for (int n = 0; n < kBatch; ++n) {
      const int64_t i = done + n * lanes + lane;
      if (i >= length) continue;
      values[n] = static_cast<const T*>(pass.input)[start + i * pass.inner];
      restarts[n] = pass.restarts != nullptr && pass.restarts[start + i * pass.inner] != 0;
    }
#pragma unroll
    for (int n = 0; n < kBatch; ++n) {
      const int64_t i = done + n * lanes + lane;
      const unsigned restarting = __ballot_sync(~0U, restarts[n]);
      Total total = As<Total>(values[n]);
      bool complete = restarts[n];  // It reaches back to a restart.
#pragma unroll 1
      for (int back = 1; back < lanes; back *= 2) {
        const unsigned source = me - (back << pass.column_bits);
        const Total earlier = ShuffleFrom(total, source);
        const bool earlier_complete = restarting != 0 && __shfl_sync(~0U, complete, source) != 0;
        if (lane < back || complete) continue;
        total = merge(earlier, total);
        complete = earlier_complete;
      }
      if (carries && !complete) total = merge(carry, total);
      if (restarting != 0) restarted |= __shfl_sync(~0U, complete, last_lane) != 0;
      carry = ShuffleFrom(total, last_lane);
      carries = true;
      if (i >= length) continue;
      if (pass.output != nullptr) {
        static_cast<T*>(pass.output)[start + i * pass.inner] = As<T>(total);
      } else if (i == length - 1) {
        totals[total_at] = total;
        if (pass.restarts != nullptr) pass.total_restarts[total_at] = restarted;
      }
    }
  }
}

template <typename T, typename Total = T>
const void* KernelFor(bool product) {
  return reinterpret_cast<const void*>(product ? &ScanChunks<T, Total, true>
                                               : &ScanChunks<T, Total, false>);
}

}  // namespace

const void* ScanKernel(ScanType type, bool product) {
  switch (type) {
    case ScanType::kInteger:
      return KernelFor<uint64_t>(product);
    case ScanType::kFloat32:
      return KernelFor<float, double>(product);
    case ScanType::kFloat64:
      return KernelFor<double>(product);
    case ScanType::kComplex64:
      return KernelFor<Complex<float>, Complex<double>>(product);
    case ScanType::kComplex128:
      return KernelFor<Complex<double>>(product);
  }
  return nullptr;
}

}  // namespace gpuferry::server::on_cuda
