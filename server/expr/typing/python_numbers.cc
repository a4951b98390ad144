#include "server/expr/typing/python_numbers.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

#include "gpuferry/base/float16.h"
#include "server/expr/graph/program_error.h"

namespace gpuferry::server {

std::optional<Value> ApplyAsPython(Op op, std::span<const Value> args) {
  const Signature& signature = SignatureOf(op);
  if (std::ranges::any_of(args, IsInexact, &Value::dtype)) return std::nullopt;
  if (signature.rule == kBitwise &&
      std::ranges::none_of(args, [](const Value& arg) { return arg.integer.has_value(); })) {
    if (op != Op::kInvert) return std::nullopt;
    Throw(ErrorKind::kType, "~ on a bool scalar is -1 or -2 in Python; write == False");
  }
  const auto whole = [](const Value& value) {
    return value.integer.value_or(Integer(value.bits[0]));
  };
  const Integer a = whole(args.front());
  const Integer b = whole(args.back());
  if (signature.rule == kComparison) {
    const std::array ranks = {ConstantBits{b < a}, ConstantBits{a < b}};
    return Value::Of(Fold(op, Dtype::kUint64, ranks)[0] != 0);
  }
  if (op == Op::kPower && b < Integer(0)) {
    return Value::Of(std::pow(static_cast<double>(a.near()), static_cast<double>(b.near())));
  }
  if (op == Op::kDivide) {
    // Rounding twice would spoil a quotient of small integers, which doubles give exactly.
    if (std::max(std::abs(a.near()), std::abs(b.near())) <= 0x1p53) return std::nullopt;
    return Value::Of(static_cast<double>(a.near() / b.near()));
  }
  const Integer result = OrThrow(Integer::Apply(op, a, b));
  if (std::isinf(result.near())) Throw(ErrorKind::kOverflow, "the integer is too large");
  return Value::Of(result);
}

Integer Truncated(const Value& number) {
  if (IsComplex(number.dtype)) Throw(ErrorKind::kType, "a complex number is no integer");
  const Value weak = number.Weakened();
  if (!IsFloat(weak.dtype)) return weak.integer.value_or(Integer(weak.bits[0]));
  const auto real = BitsAs<double>(weak.bits[0]);
  if (std::isnan(real)) Throw(ErrorKind::kValue, "NaN is no integer");
  if (std::isinf(real)) Throw(ErrorKind::kOverflow, "infinity is no integer");
  return *Integer::Parse(absl::StrFormat("%.0f", std::trunc(real)), 10);
}

Value AsElement(const Value& number, Dtype dtype) {
  if (number.weak && dtype != Dtype::kBool) {
    if (IsComplex(number.dtype) && !IsComplex(dtype))
      Throw(ErrorKind::kType, absl::StrCat("a complex number does not fit ", NameOf(dtype)));
    if (IsFloat(number.dtype) && !IsInexact(dtype))
      return OrThrow(Value::Of(Truncated(number)).As(dtype));
  }
  return OrThrow(number.As(dtype));
}

}  // namespace gpuferry::server
