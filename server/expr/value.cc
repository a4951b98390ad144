#include "server/expr/value.h"

#include <cmath>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/float16.h"
#include "server/expr/graph/program_error.h"

namespace gpuferry::server {

Value Value::Of(const Scalar& scalar) {
  if (const auto* whole = std::get_if<int64_t>(&scalar)) return Of(Integer(*whole));
  return std::visit(
      []<typename T>(T value) {
        return Value{.dtype = DtypeOf<T>(), .bits = {BitsAs<uint64_t>(value)}, .weak = true};
      },
      scalar);
}

Value Value::Of(const Integer& integer) {
  const bool is_unsigned = !integer.Fits(Dtype::kInt64) && integer.Fits(Dtype::kUint64);
  return {.dtype = is_unsigned ? Dtype::kUint64 : Dtype::kInt64,
          .bits = {integer.low_bits()},
          .weak = true,
          .integer = integer};
}

Value Value::OfComplex(std::complex<double> number) {
  return {.dtype = Dtype::kComplex128,
          .bits = {BitsAs<uint64_t>(number.real()), BitsAs<uint64_t>(number.imag())},
          .weak = true};
}

Value Value::Of(const Number& number) {
  const Dtype dtype = number.dtype();
  if (IsComplex(dtype)) return *OfComplex(number.AsComplex()).As(dtype);
  if (!IsFloat(dtype)) return {.dtype = dtype, .bits = {static_cast<uint64_t>(number.AsInteger())}};
  return *Of(number.AsDouble()).As(dtype);
}

Value Value::Weakened() const {
  if (weak) return *this;
  if (IsInexact(dtype)) {
    Value widest = *As(IsComplex(dtype) ? Dtype::kComplex128 : Dtype::kFloat64);
    widest.weak = true;
    return widest;
  }
  if (dtype == Dtype::kBool) return Of(BitsAs<bool>(bits[0]));
  if (dtype == Dtype::kUint64) return Of(Integer(bits[0]));
  return Of(BitsAs<int64_t>(As(Dtype::kInt64)->bits[0]));
}

absl::StatusOr<Value> Value::As(Dtype to) const {
  if (integer && to == Dtype::kBool) return Of(integer != Integer(0)).As(to);
  if (integer) {
    const auto real = static_cast<double>(integer->near());
    if (IsInexact(to) ? std::isinf(real) : !integer->Fits(to)) {
      return MakeError(ErrorKind::kOverflow,
                       absl::StrCat(integer->ToString(), " does not fit ", NameOf(to)));
    }
    if (IsInexact(to)) return Of(real).As(to);
  }
  return Value{.dtype = to, .bits = Fold(CastTo(to), RegisterType(dtype), {&bits, 1})};
}

}  // namespace gpuferry::server
