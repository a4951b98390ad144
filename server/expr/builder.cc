#include "server/expr/builder.h"

#include <algorithm>
#include <cmath>

#include "absl/container/inlined_vector.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "server/expr/interpreter.h"
#include "server/expr/promotion.h"
#include "server/expr/python_numbers.h"

namespace gpuferry::server {
namespace {

using Values = absl::InlinedVector<Value, 3>;

// NumPy's other names for operations.
constexpr std::pair<std::string_view, Op> kAliases[] = {{"add", Op::kAdd},
                                                        {"subtract", Op::kSubtract},
                                                        {"multiply", Op::kMultiply},
                                                        {"divide", Op::kDivide},
                                                        {"floor_divide", Op::kFloorDivide},
                                                        {"remainder", Op::kRemainder},
                                                        {"mod", Op::kRemainder},
                                                        {"power", Op::kPower},
                                                        {"negative", Op::kNegative},
                                                        {"absolute", Op::kAbs},
                                                        {"asin", Op::kArcsin},
                                                        {"acos", Op::kArccos},
                                                        {"atan", Op::kArctan},
                                                        {"atan2", Op::kArctan2},
                                                        {"asinh", Op::kArcsinh},
                                                        {"acosh", Op::kArccosh},
                                                        {"atanh", Op::kArctanh}};

absl::Status Refuse(Op op, Dtype dtype) {
  return absl::InvalidArgumentError(absl::StrCat(
      Quote(SignatureOf(op).name), " does not take ", NameOf(dtype),
      op == Op::kXor ? "; it is exclusive or, and a power is written **" : "; cast it first"));
}

absl::StatusOr<Signature> Find(std::string_view name, size_t arity) {
  const auto* alias = std::ranges::find(kAliases, name, &std::pair<std::string_view, Op>::first);
  size_t wanted = name == "clip" ? 3 : name == "pow" ? 2 : name == "square" ? 1 : 0;
  if (name == "round") return absl::InvalidArgumentError("round takes 1 or 2 arguments");
  for (const Signature& signature : kSignatures) {
    if (alias == std::end(kAliases) ? signature.name != name : signature.op != alias->second)
      continue;
    if (signature.arity == arity) return signature;
    wanted = signature.arity;
  }
  if (wanted == 0) return absl::InvalidArgumentError("unknown function " + Quote(name));
  return absl::InvalidArgumentError(absl::StrCat(
      name, " takes ", wanted, wanted == 1 ? " argument" : " arguments", ", not ", arity));
}

bool IsNegative(const Value& value) {
  if (value.instruction) return false;
  return value.Weakened().integer.value_or(Integer(0)) < Integer(0);
}

// What a comparison gives if one side is known to be the smaller.
Value KnownOutcome(Op op, bool first_is_smaller) {
  const std::array<uint64_t, 2> ranks = {!first_is_smaller, first_is_smaller};
  return Value::Of(Fold({op, Dtype::kUint64, 2}, ranks) != 0);
}

}  // namespace

Value Builder::Input(Dtype dtype) {
  program.instructions.push_back(
      {Op::kInput, dtype, 0, {static_cast<uint16_t>(program.inputs.size())}});
  program.inputs.push_back(dtype);
  return {dtype, program.instructions.size() - 1};
}

absl::StatusOr<Value> Builder::Apply(std::string_view name, std::span<const Value> args) {
  if (name == "clip" && args.size() == 3) return Clip(args);
  if (name == "round" && args.size() <= 2) return Round(args);
  if (name == "pow" && args.size() == 2) return Apply("**", args);
  if (name == "+" && args.size() == 1) return Apply("*", Values{args[0], Value::Of(int64_t{1})});
  if (name == "square" && args.size() == 1) {
    const Value base = args[0].dtype == Dtype::kBool ? Cast(args[0], Dtype::kInt8) : args[0];
    return Apply("multiply", Values{base, base});
  }
  // NumPy squares here, which only for bool gives another dtype than a power does.
  if (name == "**" && args[0].instruction && args[0].dtype == Dtype::kBool &&
      args[1].integer == Integer(2))
    return Apply("square", args.first(1));

  GF_ASSIGN_OR_RETURN(const Signature signature, Find(name, args.size()));
  // An operator leaves Python's numbers Python's, but a NumPy function gives a NumPy type.
  if (absl::ascii_isalpha(name[0]) || !std::ranges::all_of(args, &Value::weak))
    return Typed(signature, args);
  GF_ASSIGN_OR_RETURN(const std::optional<Value> exact, ApplyAsPython(signature, args));
  if (exact) return *exact;
  GF_ASSIGN_OR_RETURN(const Value result, Typed(signature, args));
  return result.Weakened();
}

absl::StatusOr<Value> Builder::Typed(const Signature& signature, std::span<const Value> args) {
  const Op op = signature.op;
  if (signature.rule == kCast) {
    GF_ASSIGN_OR_RETURN(const Dtype dtype, ParseDtype(signature.name));
    return Adapt(args[0], dtype);
  }
  GF_ASSIGN_OR_RETURN(const Dtype dtype, signature.rule == kMath && op != Op::kFma
                                             ? CommonFloatType(args)
                                             : CommonType(args.subspan(op == Op::kWhere ? 1 : 0)));
  switch (signature.rule) {
    case kArithmetic:
      return Arithmetic(op, dtype, args);
    case kDivision:
      return Compute(op, IsFloat(dtype) ? dtype : Dtype::kFloat64, args);
    case kComparison:
      if (std::ranges::none_of(args, IsFloat, &Value::dtype) &&
          (IsFloat(dtype) || args[0].integer || args[1].integer))
        return CompareIntegers(op, args);
      return Compute(op, dtype, args, Dtype::kBool);
    case kRounding:
      return IsFloat(dtype) ? Compute(op, dtype, args) : Adapt(args[0], dtype);
    case kPredicate:
      return Compute(op, IsFloat(dtype) ? dtype : Dtype::kFloat64, args, Dtype::kBool);
    case kBitwise:
    case kChoice:
    case kMath:
    case kCast:
      break;
  }
  return Compute(op, dtype, args);
}

absl::StatusOr<Value> Builder::Arithmetic(Op op, Dtype dtype, std::span<const Value> args) {
  if (dtype == Dtype::kBool) {
    if (op == Op::kAbs) return Adapt(args[0], dtype);
    if (op == Op::kAdd || op == Op::kMultiply)
      return Compute(op == Op::kAdd ? Op::kOr : Op::kAnd, dtype, args);
    if (op == Op::kSubtract || op == Op::kNegative || op == Op::kSign) return Refuse(op, dtype);
    dtype = Dtype::kInt8;
  }
  if (op != Op::kPower) return Compute(op, dtype, args);
  if (IsFloat(dtype))
    return Compute(args[0].instruction && !args[1].instruction ? Op::kPowerOfScalar : op, dtype,
                   args);
  if (IsNegative(args[1]))
    return absl::InvalidArgumentError("an integer cannot have a negative power; use a float");
  return Compute(op, dtype, args);
}

// NumPy compares integers exactly, even where no dtype holds both.
absl::StatusOr<Value> Builder::CompareIntegers(Op op, std::span<const Value> args) {
  const bool first_is_odd =
      args[0].integer || (!args[1].integer && args[1].dtype == Dtype::kUint64);
  const Value& odd = args[first_is_odd ? 0 : 1];  // a Python int, or else the signed one
  const Value& other = args[first_is_odd ? 1 : 0];
  const Dtype dtype = other.dtype == Dtype::kUint64 ? Dtype::kUint64 : Dtype::kInt64;
  if (odd.integer) {
    if (odd.integer->Fits(dtype)) return Compute(op, dtype, args, Dtype::kBool);
    const bool holds = KnownOutcome(op, first_is_odd == IsNegative(odd)).bits != 0;
    return Compute(holds ? Op::kEqual : Op::kNotEqual, dtype, Values{other, other}, Dtype::kBool);
  }
  GF_ASSIGN_OR_RETURN(const Value negative, Apply("<", Values{odd, Value::Of(int64_t{0})}));
  GF_ASSIGN_OR_RETURN(const Value unsigned_verdict, Compute(op, dtype, args, Dtype::kBool));
  return Apply("where", Values{negative, KnownOutcome(op, first_is_odd), unsigned_verdict});
}

absl::StatusOr<Value> Builder::Clip(std::span<const Value> args) {
  Values taken(args.begin(), args.end());
  // A bound that no element can pass need not fit the dtype.
  if (const Dtype own = args[0].dtype; !IsFloat(own) && own != Dtype::kBool) {
    if (args[1].integer) taken[1] = Value::Of(std::max(*args[1].integer, Integer::Least(own)));
    if (args[2].integer) taken[2] = Value::Of(std::min(*args[2].integer, Integer::Most(own)));
  }
  GF_ASSIGN_OR_RETURN(const Dtype dtype, CommonType(taken));
  GF_ASSIGN_OR_RETURN(const Value raised, Compute(Op::kMaximum, dtype, Values{taken[0], taken[1]}));
  return Compute(Op::kMinimum, dtype, Values{raised, taken[2]});
}

// As numpy.round: scales by a power of ten, rounds to even, and scales back.
absl::StatusOr<Value> Builder::Round(std::span<const Value> args) {
  const Value& x = args[0];
  std::optional<Integer> decimals = Integer(0);
  if (args.size() == 2) decimals = args[1].instruction ? std::nullopt : args[1].Weakened().integer;
  if (!decimals)
    return absl::InvalidArgumentError("the decimals of round must be an integer scalar");
  const bool coarse = *decimals < Integer(0);
  if (!IsFloat(x.dtype) && x.dtype != Dtype::kBool && !coarse) return Adapt(x, x.dtype);
  if (*decimals == Integer(0)) return Apply("rint", args.first(1));
  if (x.dtype == Dtype::kBool) return absl::InvalidArgumentError("a bool has no decimals to round");
  double factor = 1;
  for (int i = 0; i < std::abs(decimals->near()) && std::isfinite(factor); ++i) factor *= 10;
  GF_ASSIGN_OR_RETURN(const Value scaled,
                      Apply(coarse ? "divide" : "multiply", Values{x, Value::Of(factor)}));
  GF_ASSIGN_OR_RETURN(const Value rounded, Apply("rint", Values{scaled}));
  GF_ASSIGN_OR_RETURN(const Value result,
                      Apply(coarse ? "multiply" : "divide", Values{rounded, Value::Of(factor)}));
  return Cast(result, x.dtype);
}

absl::StatusOr<Value> Builder::Compute(Op op, Dtype dtype, std::span<const Value> args,
                                       std::optional<Dtype> result) {
  if (!IsDefined(op, RegisterType(dtype))) {
    if (IsFloat(dtype) && std::ranges::none_of(args, IsFloat, &Value::dtype)) {
      return absl::InvalidArgumentError(
          "no integer type holds both uint64 and a signed one; cast one of them");
    }
    return Refuse(op, dtype);
  }
  Values adapted;
  for (const Value& arg : args) {
    const bool condition = op == Op::kWhere && adapted.empty();
    GF_ASSIGN_OR_RETURN(const Value value, Adapt(arg, condition ? Dtype::kBool : dtype));
    adapted.push_back(value);
  }
  if (result) return Emit(op, *result, adapted);
  return Cast(Emit(op, RegisterType(dtype), adapted), dtype);  // rounds a 16-bit float
}

absl::StatusOr<Value> Builder::Adapt(const Value& value, Dtype dtype) {
  return value.integer ? value.As(dtype) : Cast(value, dtype);
}

Value Builder::Cast(Value value, Dtype dtype) {
  if (value.dtype == dtype || RegisterType(value.dtype) == dtype)
    return {dtype, value.instruction, value.bits};
  return Emit(CastTo(dtype), dtype, {&value, 1});
}

Value Builder::Emit(Op op, Dtype result, std::span<const Value> args) {
  Instruction instruction = {op, RegisterType(args.back().dtype),
                             static_cast<uint8_t>(args.size())};
  if (std::ranges::none_of(args, [](const Value& arg) { return arg.instruction.has_value(); })) {
    std::array<uint64_t, 3> bits{};
    std::ranges::transform(args, bits.begin(), &Value::bits);
    return {.dtype = result, .bits = Fold(instruction, bits)};
  }
  for (size_t i = 0; i < args.size(); ++i) instruction.args[i] = Place(args[i]);
  program.instructions.push_back(instruction);
  return {result, program.instructions.size() - 1};
}

uint16_t Builder::Place(const Value& value) {
  if (value.instruction) return *value.instruction;
  program.instructions.push_back(
      {Op::kScalar, RegisterType(value.dtype), 0, {static_cast<uint16_t>(scalars.size())}});
  scalars.push_back(value.bits);
  return program.instructions.size() - 1;
}

absl::Status Builder::CheckSize() const {
  if (program.instructions.size() <= kMaxInstructions && scalars.size() <= kMaxScalars)
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the expression takes more than ", kMaxInstructions,
                   " steps or uses scalars more than ", kMaxScalars, " times"));
}

absl::Status Builder::Finish(const Value& result, Reduction reduction, std::optional<Dtype> dtype) {
  program.reduction = reduction;
  program.dtype = dtype.value_or(ReducedType(reduction, result.dtype));
  GF_ASSIGN_OR_RETURN(const Value typed, Adapt(result, result.dtype));
  program.result = Place(Cast(typed, program.OutputType()));
  return absl::OkStatus();
}

}  // namespace gpuferry::server
