#pragma once

// Merges the totals of a block's threads, always in the same order. Every thread has to take part.
// See skeletons.h for `Reducer`.

#include "server/device/cuda/loops/kernel/access.h"

namespace gpuferry::server::loops {

// The total of an argmin or argmax. In a Cell, `value` is low and `index` is high.
template <typename T>
struct Ranked {
  T value;
  int64_t index;
};

template <bool kLeast, typename T>
GF_INLINE bool Precedes(T a, T b) {
  return !(kLeast ? a >= b : a <= b) && !operations::Isnan(b);
}

template <bool kLeast, typename T>
GF_INLINE Ranked<T> Winner(Ranked<T> a, Ranked<T> b) {
  const bool second = Precedes<kLeast>(b.value, a.value) |
                      (!Precedes<kLeast>(a.value, b.value) & (b.index < a.index));
  return {second ? b.value : a.value, second ? b.index : a.index};
}

template <typename T>
GF_INLINE T ShuffleDown(T value, uint32_t distance) {
  auto words = BitsAs<Pack<uint32_t, (sizeof(T) + 3) / 4>>(value);
#pragma unroll
  for (uint32_t& word : words.lane) word = __shfl_down_sync(~0U, word, distance);
  return BitsAs<T>(words);
}
template <typename T>
GF_INLINE Ranked<T> ShuffleDown(Ranked<T> total, uint32_t distance) {
  return {ShuffleDown(total.value, distance), ShuffleDown(total.index, distance)};
}

GF_INLINE Cell* SharedCells() {
  __shared__ Cell cells[kThreads];
  return cells;
}

// For `count` threads that are `distance` apart, of which this is number `place`. The first of them
// gets the result.
template <typename Reducer, typename Total>
GF_INLINE Total MergeInBlock(const Reducer& reducer, Total total, uint32_t place, uint32_t count,
                             uint32_t distance) {
  if (count <= 1) return total;
  Cell* mine = SharedCells() + threadIdx.x;
  *reinterpret_cast<Total*>(mine) = total;
  __syncthreads();
#pragma unroll 1
  while (count > 1) {
    const uint32_t half = (count + 1) / 2;
    if (place + half < count) {
      total = reducer.Merge(total, *reinterpret_cast<Total*>(mine + half * distance));
      *reinterpret_cast<Total*>(mine) = total;
    }
    count = half;
    __syncthreads();
  }
  return total;
}

// For adjacent threads, whose number is a power of 2.
template <typename Reducer, typename Total>
GF_INLINE Total MergeAdjacent(const Reducer& reducer, Total total, uint32_t lane, uint32_t lanes) {
#pragma unroll 1
  for (uint32_t distance = min(lanes, 32U) / 2; distance > 0; distance /= 2)
    total = reducer.Merge(total, ShuffleDown(total, distance));
  return MergeInBlock(reducer, total, lane / 32, lanes / 32, 32);
}

}  // namespace gpuferry::server::loops
