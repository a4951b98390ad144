#include "server/expr/value.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/float16.h"
#include "server/expr/interpreter.h"

namespace gpuferry::server {

Value Value::Of(const Scalar& scalar) {
  if (const auto* whole = std::get_if<int64_t>(&scalar)) return Of(Integer(*whole));
  return std::visit(
      []<typename T>(T value) {
        return Value{.dtype = DtypeOf<T>(), .bits = BitsAs<uint64_t>(value), .weak = true};
      },
      scalar);
}

Value Value::Of(const Integer& integer) {
  const bool is_unsigned = !integer.Fits(Dtype::kInt64) && integer.Fits(Dtype::kUint64);
  return {.dtype = is_unsigned ? Dtype::kUint64 : Dtype::kInt64,
          .bits = integer.low_bits(),
          .weak = true,
          .integer = integer};
}

Value Value::Of(const Number& number) {
  const Dtype dtype = number.dtype();
  if (!IsFloat(dtype)) return {.dtype = dtype, .bits = static_cast<uint64_t>(number.AsInteger())};
  return *Of(number.AsDouble()).As(dtype);
}

Value Value::Weakened() const {
  if (weak) return *this;
  if (IsFloat(dtype)) return Of(BitsAs<double>(As(Dtype::kFloat64)->bits));
  if (dtype == Dtype::kBool) return Of(BitsAs<bool>(bits));
  if (dtype == Dtype::kUint64) return Of(Integer(bits));
  return Of(BitsAs<int64_t>(As(Dtype::kInt64)->bits));
}

absl::StatusOr<Value> Value::As(Dtype to) const {
  if (integer && to == Dtype::kBool) return Of(integer != Integer(0)).As(to);
  if (integer) {
    const auto real = static_cast<double>(integer->near());
    if (IsFloat(to) ? std::isinf(real) : !integer->Fits(to)) {
      return absl::InvalidArgumentError(
          absl::StrCat(integer->ToString(), " does not fit ", NameOf(to)));
    }
    if (IsFloat(to)) return Of(real).As(to);
  }
  const Instruction cast = {CastTo(to), RegisterType(dtype), 1};
  return Value{.dtype = to, .bits = Fold(cast, {&bits, 1})};
}

Op CastTo(Dtype dtype) {
  return std::ranges::find(kSignatures, NameOf(dtype), &Signature::name)->op;
}

}  // namespace gpuferry::server
