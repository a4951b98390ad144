#include "server/expr/typing/builder.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"

#include "gpuferry/base/text.h"
#include "server/expr/graph/program_error.h"
#include "server/expr/typing/promotion.h"

namespace gpuferry::server {
namespace {

[[noreturn]] void Refuse(Op op, Dtype dtype) {
  Throw(ErrorKind::kType,
        absl::StrCat(Quote(SignatureOf(op).name), " does not take ", NameOf(dtype),
                     op == Op::kXor ? "; it is exclusive or, and a power is written **"
                                    : "; cast it first"));
}

bool IsNegative(const Value& value) {
  if (value.instruction) return false;
  return value.Weakened().integer.value_or(Integer(0)) < Integer(0);
}

// What a comparison gives if one side is known to be the smaller.
bool KnownOutcome(Op op, bool first_is_smaller) {
  const std::array ranks = {ConstantBits{!first_is_smaller}, ConstantBits{first_is_smaller}};
  return Fold(op, Dtype::kUint64, ranks)[0] != 0;
}

}  // namespace

Value Builder::Apply(Op op, std::span<const Value> args) {
  const Rule rule = SignatureOf(op).rule;
  if (rule == kCast) return Cast(args[0], TargetOf(op));
  const Dtype dtype = rule == kMath && op != Op::kFma
                          ? CommonFloatType(args)
                          : CommonType(args.subspan(op == Op::kWhere ? 1 : 0));
  switch (rule) {
    case kArithmetic:
      return Arithmetic(op, dtype, args);
    case kDivision:
    case kPredicate:
      return Compute(op, IsInexact(dtype) ? dtype : Dtype::kFloat64, args);
    case kComparison:
      if (std::ranges::none_of(args, IsInexact, &Value::dtype) &&
          (IsInexact(dtype) || args[0].integer || args[1].integer))
        return CompareIntegers(op, args);
      return Compute(op, dtype, args);
    case kRounding:
      return IsInexact(dtype) ? Compute(op, dtype, args) : Cast(args[0], dtype);
    default:
      return Compute(op, dtype, args);
  }
}

Value Builder::Arithmetic(Op op, Dtype dtype, std::span<const Value> args) {
  if (dtype == Dtype::kBool) {
    if (op == Op::kAbs) return Cast(args[0], dtype);
    if (op == Op::kAdd || op == Op::kMultiply)
      return Compute(op == Op::kAdd ? Op::kOr : Op::kAnd, dtype, args);
    if (op == Op::kSubtract || op == Op::kNegative || op == Op::kSign) Refuse(op, dtype);
    dtype = Dtype::kInt8;
  }
  if (op != Op::kPower) return Compute(op, dtype, args);
  if (IsInexact(dtype))
    return Compute(args[0].instruction && !args[1].instruction ? Op::kPowerOfScalar : op, dtype,
                   args);
  if (IsNegative(args[1])) {
    Throw(Traits(dtype).kind == 'u' ? ErrorKind::kOverflow : ErrorKind::kValue,
          "an integer cannot have a negative power; use a float");
  }
  return Compute(op, dtype, args);
}

// NumPy compares integers exactly, even where no dtype holds both.
Value Builder::CompareIntegers(Op op, std::span<const Value> args) {
  const bool first_is_odd =
      args[0].integer || (!args[1].integer && args[1].dtype == Dtype::kUint64);
  const Value& odd = args[first_is_odd ? 0 : 1];  // a Python int, or else the signed one
  const Value& other = args[first_is_odd ? 1 : 0];
  const Dtype dtype = other.dtype == Dtype::kUint64 ? Dtype::kUint64 : Dtype::kInt64;
  if (odd.integer) {
    if (odd.integer->Fits(dtype)) return Compute(op, dtype, args);
    const bool holds = KnownOutcome(op, first_is_odd == IsNegative(odd));
    return Compute(holds ? Op::kEqual : Op::kNotEqual, dtype, {other, other});
  }
  return Apply(Op::kWhere, {Apply(Op::kLess, {odd, Value::Of(int64_t{0})}),
                            Value::Of(KnownOutcome(op, first_is_odd)), Compute(op, dtype, args)});
}

Value Builder::Compute(Op op, Dtype dtype, std::span<const Value> args) {
  const Dtype type = RegisterType(dtype);
  if (!IsDefined(op, type)) {
    if (IsInexact(dtype) && std::ranges::none_of(args, IsInexact, &Value::dtype))
      Throw(ErrorKind::kType,
            "no integer type holds both uint64 and a signed one; cast one of them");
    Refuse(op, dtype);
  }
  absl::InlinedVector<Value, 3> converted;
  for (const Value& arg : args)
    converted.push_back(Cast(arg, op == Op::kWhere && converted.empty() ? Dtype::kBool : dtype));
  const Value result = Emit(op, ResultType(op, type), converted);
  return result.dtype == type ? Cast(result, dtype) : result;  // rounds a 16-bit float
}

Value Builder::Cast(const Value& value, Dtype dtype) {
  if (value.integer) return OrThrow(value.As(dtype));
  if (value.dtype == dtype || RegisterType(value.dtype) == dtype)
    return {dtype, value.instruction, value.bits};
  return Emit(CastTo(dtype), dtype, {&value, 1});
}

Value Builder::Emit(Op op, Dtype result, std::span<const Value> args) {
  if (std::ranges::any_of(args, [](const Value& arg) { return arg.instruction.has_value(); }))
    return {result, Record(op, result, args)};
  std::array<ConstantBits, 3> bits{};
  std::ranges::transform(args, bits.begin(), &Value::bits);
  return {.dtype = result, .bits = Fold(op, RegisterType(args.back().dtype), bits)};
}

}  // namespace gpuferry::server
