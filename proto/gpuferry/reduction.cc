#include "gpuferry/reduction.h"

#include <cmath>
#include <cstring>
#include <limits>

namespace gpuferry {
namespace {

template <typename T>
void Fold(Reduction reduction, T& total, std::span<const std::byte> values) {
  T result = total;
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
  total = result;
}

}  // namespace

Partial::Partial(Reduction kind, Dtype result) : reduction(kind), dtype(result) {
  if (kind == Reduction::kMin) {
    real = std::numeric_limits<double>::infinity();
    integer = std::numeric_limits<int64_t>::max();
  } else if (kind == Reduction::kMax) {
    real = -std::numeric_limits<double>::infinity();
    integer = std::numeric_limits<int64_t>::min();
  }
}

void Partial::Accumulate(std::span<const std::byte> values) {
  IsFloat(dtype) ? Fold(reduction, real, values) : Fold(reduction, integer, values);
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
