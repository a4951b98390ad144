#include "server/expr/builder.h"

#include <algorithm>
#include <cmath>

#include "absl/container/inlined_vector.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

#include "gpuferry/float16.h"
#include "gpuferry/status_macros.h"
#include "gpuferry/text.h"
#include "server/expr/interpreter.h"
#include "server/expr/promotion.h"

namespace gpuferry::server {
namespace {

using Values = absl::InlinedVector<Value, 3>;

Op CastTo(Dtype dtype) {
  switch (dtype) {
    case Dtype::kBool:
      return Op::kToBool;
    case Dtype::kUint8:
      return Op::kToUint8;
    case Dtype::kInt32:
      return Op::kToInt32;
    case Dtype::kInt64:
      return Op::kToInt64;
    case Dtype::kFloat16:
      return Op::kToFloat16;
    case Dtype::kBfloat16:
      return Op::kToBfloat16;
    case Dtype::kFloat32:
      return Op::kToFloat32;
    default:
      return Op::kToFloat64;
  }
}

absl::Status Refuse(std::string_view name, Dtype dtype) {
  return absl::InvalidArgumentError(
      absl::StrCat(Quote(name), " does not take ", NameOf(dtype), "; cast it first"));
}

absl::StatusOr<Signature> Find(std::string_view name, size_t arity) {
  size_t wanted = name == "clip" ? 3 : 0;
  for (const Signature& signature : kSignatures) {
    if (signature.name != name) continue;
    if (signature.arity == arity) return signature;
    wanted = signature.arity;
  }
  if (wanted == 0) return absl::InvalidArgumentError("unknown function " + Quote(name));
  return absl::InvalidArgumentError(absl::StrCat(
      name, " takes ", wanted, wanted == 1 ? " argument" : " arguments", ", not ", arity));
}

}  // namespace

Value Value::Of(const Scalar& scalar) {
  return std::visit(
      []<typename T>(T value) {
        return Value{.dtype = DtypeOf<T>(), .bits = BitsAs<uint64_t>(value), .weak = true};
      },
      scalar);
}

Value Builder::Input(Dtype dtype) {
  program.instructions.push_back(
      {Op::kInput, dtype, 0, {static_cast<uint16_t>(program.inputs.size())}});
  program.inputs.push_back(dtype);
  return {dtype, program.instructions.size() - 1};
}

absl::StatusOr<Value> Builder::Apply(std::string_view name, std::span<const Value> args) {
  if (name == "clip" && args.size() == 3) return Clip(args);
  if (name == "+" && args.size() == 1) return Apply("*", Values{args[0], Value::Of(int64_t{1})});
  GF_ASSIGN_OR_RETURN(const Signature signature, Find(name, args.size()));
  // Python itself applies operators to its numbers, but a NumPy function gives a NumPy type.
  const bool by_python = !absl::ascii_isalpha(name[0]) && std::ranges::all_of(args, &Value::weak);
  Values taken(args.begin(), args.end());
  for (Value& arg : taken) {
    if (!by_python || arg.dtype != Dtype::kBool) continue;
    if (name == "~")
      return absl::InvalidArgumentError("~ on a bool scalar is -1 or -2 in Python; write == False");
    if (signature.rule == kArithmetic) arg.dtype = Dtype::kInt64;
  }
  GF_ASSIGN_OR_RETURN(Value result, Typed(signature, taken));
  result.weak = by_python;
  return result;
}

absl::StatusOr<Value> Builder::Typed(const Signature& signature, std::span<const Value> args) {
  const Op op = signature.op;
  if (signature.rule == kCast) {
    GF_ASSIGN_OR_RETURN(const Dtype dtype, ParseDtype(signature.name));
    return Adapt(args[0], dtype);
  }
  GF_ASSIGN_OR_RETURN(Dtype dtype, signature.rule == kMath && op != Op::kFma
                                       ? CommonFloatType(args)
                                       : CommonType(args.subspan(op == Op::kWhere ? 1 : 0)));
  switch (signature.rule) {
    case kArithmetic:
      return Arithmetic(signature, dtype, args);
    case kDivision:
      return Compute(op, IsFloat(dtype) ? dtype : Dtype::kFloat64, args);
    case kComparison:
      // A Python int is compared exactly, even if the array's type cannot hold it.
      if (!IsFloat(dtype) && std::ranges::any_of(args, &Value::weak)) dtype = Dtype::kInt64;
      return Compute(op, dtype, args, Dtype::kBool);
    case kBitwise:
      if (IsFloat(dtype)) return Refuse(signature.name, dtype);
      break;
    case kMath:
      if (!IsFloat(dtype)) return Refuse(signature.name, dtype);
      break;
    case kRounding:
      if (!IsFloat(dtype)) return args[0];
      break;
    case kPredicate:
      return Compute(op, IsFloat(dtype) ? dtype : Dtype::kFloat32, args, Dtype::kBool);
    default:
      break;
  }
  return Compute(op, dtype, args);
}

absl::StatusOr<Value> Builder::Arithmetic(const Signature& signature, Dtype dtype,
                                          std::span<const Value> args) {
  const Op op = signature.op;
  if (op == Op::kPower && args[0].dtype == Dtype::kBool && !args[0].weak)
    return Refuse(signature.name, Dtype::kBool);
  if (dtype == Dtype::kBool) {
    if (op == Op::kAbs) return args[0];
    if (op != Op::kAdd && op != Op::kMultiply) return Refuse(signature.name, dtype);
    return Compute(op == Op::kAdd ? Op::kOr : Op::kAnd, dtype, args);
  }
  if (IsFloat(dtype)) {
    const bool of_scalar = op == Op::kPower && args[0].instruction && !args[1].instruction;
    return Compute(of_scalar ? Op::kPowerOfScalar : op, dtype, args);
  }
  if (op == Op::kPower && !args[1].instruction &&
      BitsAs<int64_t>(Cast(args[1], Dtype::kInt64).bits) < 0) {
    return absl::InvalidArgumentError("an integer cannot have a negative power; use a float");
  }
  // Python's integers would grow where these wrap.
  if (std::ranges::all_of(args, &Value::weak) && op != Op::kRemainder) {
    const auto estimate = BitsAs<double>(Compute(op, Dtype::kFloat64, args)->bits);
    const auto exact = BitsAs<int64_t>(Compute(op, dtype, args)->bits);
    if (std::abs(estimate - static_cast<double>(exact)) > 0x1p62 &&
        (op != Op::kFloorDivide || args[1].bits != 0)) {
      return absl::InvalidArgumentError("the value does not fit int64; use a float");
    }
  }
  return Compute(op, dtype, args);
}

absl::StatusOr<Value> Builder::Clip(std::span<const Value> args) {
  GF_ASSIGN_OR_RETURN(const Dtype dtype, CommonType(args));
  GF_ASSIGN_OR_RETURN(const Value raised, Compute(Op::kMaximum, dtype, args.first(2)));
  return Compute(Op::kMinimum, dtype, Values{raised, args[2]});
}

absl::StatusOr<Value> Builder::Compute(Op op, Dtype dtype, std::span<const Value> args,
                                       std::optional<Dtype> result) {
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
  const Value adapted = Cast(value, dtype);
  if (value.weak && !IsFloat(value.dtype) && !IsFloat(dtype) && dtype != Dtype::kBool &&
      Cast(adapted, Dtype::kInt64).bits != value.bits) {
    return absl::InvalidArgumentError(
        absl::StrCat(BitsAs<int64_t>(value.bits), " does not fit ", NameOf(dtype)));
  }
  return adapted;
}

Value Builder::Cast(Value value, Dtype dtype) {
  value.weak = false;
  if (value.dtype == dtype || RegisterType(value.dtype) == dtype) {
    value.dtype = dtype;
    return value;
  }
  if (RegisterType(dtype) != dtype && !IsFloat(value.dtype)) value = Cast(value, Dtype::kFloat32);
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

void Builder::Finish(Value result, Reduction reduction) {
  program.reduction = reduction;
  program.dtype = ReducedType(reduction, result.dtype);
  program.result = Place(Cast(result, program.OutputType()));
}

}  // namespace gpuferry::server
