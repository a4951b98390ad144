#pragma once

// The primitives that are not loops. Each backend implements all of them. Results are always in C
// order, and so are inputs unless it says otherwise. No extent is 0.

#include <cstdint>
#include <variant>

#include "server/expr/loop.h"

namespace gpuferry::server {

// Running sums or products along the middle axis of (outer, length, inner), in an order that
// depends only on that shape. The dtype is int64, uint64, float32, float64 or complex; float32 and
// complex64 accumulate in double precision. If there is a second input, of bool, the total starts
// afresh at each true element.
struct Scan {
  static constexpr char kName[] = "scan";
  Combine combine;  // kSum or kProduct
};

// Sorts each row of (rows, length), of uint32 or uint64, stably and in ascending order.
struct Sort {
  static constexpr char kName[] = "sort";
  bool indices;  // gives the int64 positions within each row, instead of the keys
};

using Routine = std::variant<Scan, Sort>;

}  // namespace gpuferry::server
