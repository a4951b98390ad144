#include "gpuferry/base/reduction.h"

#include <cmath>
#include <cstring>
#include <limits>

namespace gpuferry {
namespace {

template <typename T>
T Fold(Reduction reduction, T result, std::span<const std::byte> values) {
  for (size_t at = 0; at < values.size(); at += sizeof(T)) {
    T value{};
    std::memcpy(&value, &values[at], sizeof(T));
    if (reduction == Reduction::kMin || reduction == Reduction::kMax) {
      const bool beyond = reduction == Reduction::kMin ? value < result : value > result;
      if (beyond || std::isnan(value)) result = value;
    } else if constexpr (std::is_integral_v<T>) {
      __builtin_add_overflow(result, value, &result);  // wraps
    } else {
      result += value;
    }
  }
  return result;
}

}  // namespace

Partial::Partial(Reduction kind, Dtype result) : reduction(kind), dtype(result) {
  if (kind == Reduction::kMin) {
    real = std::numeric_limits<double>::infinity();
    integer = dtype == Dtype::kUint64 ? -1 : std::numeric_limits<int64_t>::max();
  } else if (kind == Reduction::kMax) {
    real = -std::numeric_limits<double>::infinity();
    integer = dtype == Dtype::kUint64 ? 0 : std::numeric_limits<int64_t>::min();
  }
}

void Partial::Accumulate(std::span<const std::byte> values) {
  if (IsFloat(dtype)) {
    real = Fold(reduction, real, values);
  } else if (dtype == Dtype::kUint64) {
    integer = static_cast<int64_t>(Fold<uint64_t>(reduction, integer, values));
  } else {
    integer = Fold(reduction, integer, values);
  }
}

void Partial::Merge(const Partial& other) {
  count += other.count;
  Accumulate(IsFloat(dtype) ? std::as_bytes(std::span(&other.real, 1))
                            : std::as_bytes(std::span(&other.integer, 1)));
}

absl::StatusOr<Number> Partial::Finish() const {
  if (count == 0 && (reduction == Reduction::kMin || reduction == Reduction::kMax)) {
    return absl::InvalidArgumentError("an empty array has no min or max");
  }
  if (!IsFloat(dtype)) return Number::Exactly(dtype, integer);
  return Number::Rounded(dtype,
                         reduction == Reduction::kMean ? real / static_cast<double>(count) : real);
}

}  // namespace gpuferry
