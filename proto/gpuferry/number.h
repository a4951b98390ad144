#pragma once

#include <array>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>

#include "gpuferry/array.h"

namespace gpuferry {

// A value with no dtype of its own. gpuferry.v1.Scalar describes it.
using Scalar = std::variant<bool, int64_t, double>;

// Checks that an expression can take the array called `name`.
absl::Status CheckExpressionDtype(const std::string& name, Dtype dtype);

// One element of an array. Its dtype is one that an expression can give.
class Number {
 public:
  // `dtype` is a float's.
  static Number Rounded(Dtype dtype, double value);
  // `dtype` is an integer's or bool, and holds `value`; for uint64, its bits.
  static Number Exactly(Dtype dtype, int64_t value);
  static Number Read(Dtype dtype, const std::byte* element);

  Dtype dtype() const { return dtype_; }
  std::span<const std::byte> bytes() const {
    return std::as_bytes(std::span(bits_)).first(SizeOf(dtype_));
  }
  // Of a complex number, the real part.
  double AsDouble() const;
  std::complex<double> AsComplex() const;
  // Requires that the dtype is an integer's or bool. A uint64 gives the int64 that has the same
  // bits.
  int64_t AsInteger() const;

 private:
  Number(Dtype dtype, uint64_t bits) : dtype_(dtype), bits_{bits} {}

  Dtype dtype_;
  std::array<uint64_t, 2> bits_;
};

}  // namespace gpuferry
