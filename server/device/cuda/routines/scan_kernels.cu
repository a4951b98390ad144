#include "server/device/cuda/kernels.h"
#include "server/device/cuda/loops/kernel/totals.h"
#include "server/device/cuda/routines/scan_kernels.h"

namespace gpuferry::server::on_cuda {
namespace {

using operations::Complex;

constexpr int kRun = 4;  // the adjacent elements that a thread scans by itself

template <typename T>
using Run = loops::Pack<T, kRun>;

template <typename T>
__device__ bool IsVector(const T* first, int64_t stride, int64_t count) {
  return stride == 1 && count >= kRun && reinterpret_cast<uintptr_t>(first) % alignof(Run<T>) == 0;
}

// These two leave out all but the first `count` elements, which may be none.
template <typename T>
__device__ Run<T> ReadRun(const T* first, int64_t stride, int64_t count) {
  if (IsVector(first, stride, count)) return loops::ReadWhole<kRun>(first);
  Run<T> run = {};
#pragma unroll
  for (int n = 0; n < kRun; ++n) {
    if (n < count) run.lane[n] = first[n * stride];
  }
  return run;
}
template <typename T>
__device__ void WriteRun(T* first, int64_t stride, int64_t count, const Run<T>& run) {
  if (IsVector(first, stride, count)) return loops::WriteWhole(first, run);
#pragma unroll
  for (int n = 0; n < kRun; ++n) {
    if (n < count) first[n * stride] = run.lane[n];
  }
}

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
  const auto* input = static_cast<const T*>(pass.input);
  int64_t at = start + lane * kRun * pass.inner;
  int64_t left = length - lane * kRun;
  Run<T> next = ReadRun(input + at, pass.inner, left);
#pragma unroll 1
  for (int64_t done = 0; done < pass.chunk; done += kRun * lanes) {
    Run<T> values = next;
    const int64_t next_at = at + kRun * lanes * pass.inner;
    next = ReadRun(input + next_at, pass.inner, left - kRun * lanes);
    Run<uint8_t> restarts = {};
    if (pass.restarts != nullptr) restarts = ReadRun(pass.restarts + at, pass.inner, left);

    // A total is complete if it reaches back to a restart.
    Total own[kRun];
    int first_complete = kRun;
#pragma unroll
    for (int n = 0; n < kRun; ++n) {
      own[n] = As<Total>(values.lane[n]);
      if (restarts.lane[n] != 0) {
        first_complete = min(first_complete, n);
      } else if (n > 0) {
        own[n] = merge(own[n - 1], own[n]);
      }
    }

    Total total = own[kRun - 1];
    bool complete = first_complete < kRun;
    const bool restarting = __any_sync(~0U, complete) != 0;
#pragma unroll 1
    for (int back = 1; back < lanes; back *= 2) {
      const unsigned source = me - (back << pass.column_bits);
      const Total earlier = ShuffleFrom(total, source);
      const bool earlier_complete = restarting && __shfl_sync(~0U, complete, source) != 0;
      if (lane < back || complete) continue;
      total = merge(earlier, total);
      complete = earlier_complete;
    }
    if (carries && !complete) total = merge(carry, total);
    if (restarting) restarted |= __shfl_sync(~0U, complete, last_lane) != 0;

    const Total of_neighbour = ShuffleFrom(total, me - (1 << pass.column_bits));
    const Total before = lane > 0 ? of_neighbour : carry;
#pragma unroll
    for (int n = 0; n < kRun; ++n) {
      if ((carries || lane > 0) && n < first_complete) own[n] = merge(before, own[n]);
      values.lane[n] = As<T>(own[n]);
      if (pass.output == nullptr && n == left - 1) {
        totals[total_at] = own[n];
        if (pass.restarts != nullptr) pass.total_restarts[total_at] = restarted;
      }
    }
    if (pass.output != nullptr)
      WriteRun(static_cast<T*>(pass.output) + at, pass.inner, left, values);
    carry = ShuffleFrom(total, last_lane);
    carries = true;
    at = next_at;
    left -= kRun * lanes;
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
