#pragma once

// How a loop's body reaches memory. See skeletons.h for `Body`.

#include "server/device/cuda/loops/kernel/parameters.h"
#include "server/expr/operations.h"

#define GF_INLINE __device__ __forceinline__

namespace gpuferry::server::loops {

// Its numbers in C order among the kept and among the reduced axes, and then some rows further on.
struct Point {
  uint32_t kept;
  uint32_t reduced = 0;
  uint32_t rows = 0;
};

template <typename T, int kWidth>
struct alignas(sizeof(T) * kWidth < 16 ? sizeof(T) * kWidth : 16) Pack {
  T lane[kWidth];
};

// With __cvta_global_to_generic here, nvcc 13.0 never finishes the interpreter.
template <typename T>
GF_INLINE T* Global(uint64_t address) {
  return reinterpret_cast<T*>(address);
}

GF_INLINE uint32_t Quotient(uint32_t number, Divisor by) {
  return (number + __umulhi(number, by.magic)) >> by.shift;
}

template <typename Body>
GF_INLINE Divisor ExtentOf(const Body& body, int axis) {
  const int at = body.layout().AxisAt(axis);
  return {static_cast<uint32_t>(body.word(at)), static_cast<uint32_t>(body.word(at) >> 32),
          static_cast<uint32_t>(body.word(at + 1))};
}

template <typename Body>
GF_INLINE auto StrideOf(const Body& body, int walk, int axis) {
  return static_cast<typename Body::Offset>(body.word(body.layout().WalkAt(walk) + 1 + axis));
}

// Of the point with this number among the axes [first, end).
template <typename Body>
GF_INLINE auto OffsetAmong(const Body& body, int walk, int first, int end, uint32_t number) {
  using Offset = typename Body::Offset;
  Offset offset = 0;
  if (first == end) return offset;
#pragma unroll Body::kUnrolledAxes
  for (int axis = end - 1; axis > first; --axis) {
    const Divisor extent = ExtentOf(body, axis);
    const uint32_t outer = Quotient(number, extent);
    offset += static_cast<Offset>(number - outer * extent.value) * StrideOf(body, walk, axis);
    number = outer;
  }
  return offset + static_cast<Offset>(number) * StrideOf(body, walk, first);
}

template <typename Body>
GF_INLINE auto OffsetOf(const Body& body, int walk, Point at) {
  const WordLayout layout = body.layout();
  auto offset = OffsetAmong(body, walk, 0, layout.kept_rank, at.kept) +
                OffsetAmong(body, walk, layout.kept_rank, layout.rank, at.reduced);
  if (at.rows != 0)
    offset += static_cast<decltype(offset)>(at.rows) * StrideOf(body, walk, layout.rank - 2);
  return offset;
}

template <typename T, typename Body>
GF_INLINE T* AddressOf(const Body& body, int walk, Point at) {
  return Global<T>(body.word(body.layout().WalkAt(walk))) + OffsetOf(body, walk, at);
}

template <typename Body>
GF_INLINE int64_t IndexAt(const Body& body, int walk, Point at) {
  return static_cast<int64_t>(body.word(body.layout().WalkAt(walk))) + OffsetOf(body, walk, at);
}

template <typename Body>
GF_INLINE bool InTable(const Body& body, int table, int64_t index) {
  return static_cast<uint64_t>(index) < body.word(body.layout().TableAt(table) + 1);
}

template <typename T, typename Body>
GF_INLINE T* TableOf(const Body& body, int table) {
  return Global<T>(body.word(body.layout().TableAt(table)));
}

template <typename T, typename Body>
GF_INLINE T Gather(const Body& body, int table, int64_t index) {
  T value = {};
  if (InTable(body, table, index)) value = TableOf<T>(body, table)[index];
  return value;
}

template <typename T, typename Body, typename Value>
GF_INLINE void Scatter(const Body& body, int table, int64_t index, Value value) {
  if (InTable(body, table, index)) operations::Store(TableOf<T>(body, table)[index], value);
}

template <typename Body>
GF_INLINE void ScatterAdd(const Body& body, int table, int64_t index, int64_t value) {
  if (InTable(body, table, index))
    atomicAdd(TableOf<unsigned long long>(body, table) + index, value);
}

template <typename Body>
GF_INLINE void ScatterMax(const Body& body, int table, int64_t index, int64_t value) {
  if (InTable(body, table, index)) atomicMax(TableOf<long long>(body, table) + index, value);
}

template <typename Body>
GF_INLINE void RaiseFlag(const Body& body, int scalar) {
  Global<uint32_t>(body.geometry().flags)[static_cast<uint32_t>(body.word(scalar))] = 1;
}

template <typename T, typename Body>
GF_INLINE T ScalarAt(const Body& body, int scalar) {
  return BitsAs<T>(Cell{body.word(scalar), sizeof(T) > 8 ? body.word(scalar + 1) : 0});
}

// These two are for elements that are adjacent and aligned as a Pack.
template <int kWidth, typename T>
GF_INLINE Pack<T, kWidth> ReadWhole(const T* from) {
  return *reinterpret_cast<const Pack<T, kWidth>*>(from);
}
template <int kWidth, typename T>
GF_INLINE void WriteWhole(T* to, const Pack<T, kWidth>& pack) {
  *reinterpret_cast<Pack<T, kWidth>*>(to) = pack;
}

template <int kWidth, typename T, typename Offset>
GF_INLINE Pack<T, kWidth> ReadEach(const T* from, Offset stride) {
  Pack<T, kWidth> pack;
#pragma unroll
  for (int k = 0; k < kWidth; ++k) pack.lane[k] = from[k * stride];
  return pack;
}
template <int kWidth, typename T, typename Offset>
GF_INLINE void WriteEach(T* to, const Pack<T, kWidth>& pack, Offset stride) {
#pragma unroll
  for (int k = 0; k < kWidth; ++k) to[k * stride] = pack.lane[k];
}

}  // namespace gpuferry::server::loops
