#include "server/expr/python_numbers.h"

#include <algorithm>
#include <cmath>

#include "gpuferry/base/status_macros.h"
#include "server/expr/interpreter.h"

namespace gpuferry::server {

absl::StatusOr<std::optional<Value>> ApplyAsPython(const Signature& signature,
                                                   std::span<const Value> args) {
  const Op op = signature.op;
  if (std::ranges::any_of(args, IsFloat, &Value::dtype)) return std::nullopt;
  if (signature.rule == kBitwise &&
      std::ranges::none_of(args, [](const Value& arg) { return arg.integer.has_value(); })) {
    if (op != Op::kInvert) return std::nullopt;
    return absl::InvalidArgumentError("~ on a bool scalar is -1 or -2 in Python; write == False");
  }
  const auto whole = [](const Value& value) { return value.integer.value_or(Integer(value.bits)); };
  const Integer a = whole(args.front());
  const Integer b = whole(args.back());
  if (signature.rule == kComparison) {
    const std::array<uint64_t, 2> ranks = {b < a, a < b};
    return Value::Of(Fold({op, Dtype::kUint64, 2}, ranks) != 0);
  }
  if (op == Op::kPower && b < Integer(0)) {
    return Value::Of(std::pow(static_cast<double>(a.near()), static_cast<double>(b.near())));
  }
  if (op == Op::kDivide) {
    // Rounding twice would spoil a quotient of small integers, which doubles give exactly.
    if (std::max(std::abs(a.near()), std::abs(b.near())) <= 0x1p53) return std::nullopt;
    return Value::Of(static_cast<double>(a.near() / b.near()));
  }
  GF_ASSIGN_OR_RETURN(const Integer result, Integer::Apply(op, a, b));
  if (std::isinf(result.near())) return absl::InvalidArgumentError("the integer is too large");
  return Value::Of(result);
}

}  // namespace gpuferry::server
