#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"

#include "gpuferry/number.h"

namespace gpuferry {

// The values are those of gpuferry.v1.Reduction.
enum class Reduction { kNone, kSum, kMean, kMin, kMax };

// A reduction under way, in 64 bits whatever its dtype. The same merges in the same order give the
// same result. gpuferry.v1.Partial describes the fields.
struct Partial {
  // Of no elements.
  Partial(Reduction kind, Dtype result);

  // `values` are doubles if the dtype is a float's, and otherwise 64-bit integers.
  // The count is left alone.
  void Accumulate(std::span<const std::byte> values);
  void Merge(const Partial& other);
  // Fails for the min or max of nothing.
  absl::StatusOr<Number> Finish() const;

  Reduction reduction;
  Dtype dtype;
  uint64_t count = 0;
  double real = 0;
  int64_t integer = 0;  // of a uint64, its bits
};

}  // namespace gpuferry
