#pragma once

#include <complex>
#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"

#include "gpuferry/number.h"
#include "server/expr/interpreter.h"
#include "server/expr/typing/integer.h"

namespace gpuferry::server {

// The result of an instruction, or else a constant. Work on constants alone is done at once, so
// only its outcome reaches the kernel.
struct Value {
  // Python's numbers, which are weak.
  static Value Of(const Scalar& scalar);
  static Value Of(const Integer& integer);
  static Value OfComplex(std::complex<double> number);
  // A NumPy scalar, which keeps its dtype.
  static Value Of(const Number& number);

  // The Python number that equals this constant.
  Value Weakened() const;
  // This constant as a NumPy scalar. Fails for an integer that `to` cannot hold.
  absl::StatusOr<Value> As(Dtype to) const;

  Dtype dtype;
  std::optional<uint32_t> instruction;
  ConstantBits bits{};             // of a constant, in its register type
  bool weak = false;               // a Python number, which adapts to what it meets
  std::optional<Integer> integer;  // of a Python int, for which `bits` may be too few
};

inline bool IsInexact(Dtype dtype) { return dtype >= Dtype::kFloat16; }

}  // namespace gpuferry::server
