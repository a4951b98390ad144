// The element-wise functions that are no single operation.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"

#include "server/expr/graph/program_error.h"
#include "server/expr/typing/elementwise.h"
#include "server/expr/typing/promotion.h"

namespace gpuferry::server {
namespace {

using enum Op;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kDegree = std::numbers::pi / 180;

Value Int(int64_t value) { return Value::Of(value); }
Value Float(double value) { return Value::Of(value); }

// As a NumPy type, if it is a Python number.
Value Typed(Builder& b, const Value& x) { return b.Cast(x, x.dtype); }
Value BoolAsInt8(Builder& b, const Value& x) {
  return b.Cast(x, x.dtype == Dtype::kBool ? Dtype::kInt8 : x.dtype);
}

// The float in which NumPy computes a function that takes no complex numbers.
Dtype RealType(const Operands& x) {
  const Dtype dtype = CommonFloatType(x.values);
  if (IsComplex(dtype))
    Throw(ErrorKind::kType, absl::StrCat("this function does not take ", NameOf(dtype)));
  return dtype;
}

bool IsSet(const Value& flag, const char* name) {
  if (flag.instruction) Throw(ErrorKind::kType, absl::StrCat(name, " must be a scalar"));
  return flag.As(Dtype::kBool)->bits[0] != 0;
}

Value RealPart(Builder& b, const Value& z) {
  return IsComplex(z.dtype) ? b.Compute(kReal, z.dtype, {z}) : Typed(b, z);
}

Value ImaginaryPart(Builder& b, const Value& z) {
  if (IsComplex(z.dtype)) return b.Compute(kImag, z.dtype, {z});
  return b.Compute(kWhere, z.dtype,
                   {Value::Of(false), z, Value::Of(false)});  // zeros, as many as z
}

template <typename Function>
Value ForEachPart(Builder& b, const Value& z, Function function) {
  if (!IsComplex(z.dtype)) return function(z);
  return b.Compute(kMakeComplex, PartType(z.dtype),
                   {function(RealPart(b, z)), function(ImaginaryPart(b, z))});
}

Value Clip(Builder& b, const Operands& args) {
  const Value& x = args[0];
  const bool whole = !IsInexact(x.dtype) && x.dtype != Dtype::kBool;
  absl::InlinedVector<Value, 3> taken = {x};
  // A bound that no element can pass need not fit the dtype.
  if (args.Has(1))
    taken.push_back(whole && args[1].integer
                        ? Value::Of(std::max(*args[1].integer, Integer::Least(x.dtype)))
                        : args[1]);
  if (args.Has(2))
    taken.push_back(whole && args[2].integer
                        ? Value::Of(std::min(*args[2].integer, Integer::Most(x.dtype)))
                        : args[2]);
  const Dtype dtype = CommonType(taken);
  const Value raised = args.Has(1) ? b.Compute(kMaximum, dtype, {x, taken[1]}) : b.Cast(x, dtype);
  return args.Has(2) ? b.Compute(kMinimum, dtype, {raised, taken.back()}) : raised;
}

// As numpy.round: scales by a power of ten, rounds to even, and scales back.
Value Round(Builder& b, const Operands& args) {
  const Value& x = args[0];
  const Value given = args.Or(1, Int(0));
  const std::optional<Integer> decimals =
      given.instruction ? std::nullopt : given.Weakened().integer;
  if (!decimals) Throw(ErrorKind::kType, "the decimals of round must be an integer scalar");
  const bool coarse = *decimals < Integer(0);
  if (!IsInexact(x.dtype) && x.dtype != Dtype::kBool && !coarse) return Typed(b, x);
  if (*decimals == Integer(0)) return b.Apply(kRint, {x});
  if (x.dtype == Dtype::kBool) Throw(ErrorKind::kType, "a bool has no decimals to round");
  double factor = 1;
  for (int i = 0; i < std::abs(decimals->near()) && std::isfinite(factor); ++i) factor *= 10;
  const Value result = ForEachPart(b, x, [&](const Value& part) {
    const Value rounded =
        b.Apply(kRint, {b.Apply(coarse ? kDivide : kMultiply, {part, Float(factor)})});
    return b.Apply(coarse ? kMultiply : kDivide, {rounded, Float(factor)});
  });
  // A narrow integer that is rounded past its range wraps, where a cast from a float would
  // saturate.
  const bool wraps = !IsInexact(x.dtype) && SizeOf(x.dtype) < 8;
  return b.Cast(wraps ? b.Cast(result, Dtype::kInt64) : result, x.dtype);
}

double LargestOf(Dtype dtype) {
  if (dtype == Dtype::kFloat16) return 0x1.ffcp15;
  if (dtype == Dtype::kBfloat16) return 0x1.fep127;
  return dtype == Dtype::kFloat32 ? std::numeric_limits<float>::max()
                                  : std::numeric_limits<double>::max();
}

// A 16-bit float is held as a float32, whose neighbour would round back to it. So this takes a step
// of 5/8 to 5/4 of its own spacing, which rounds to one.
Value Nextafter(Builder& b, const Operands& args) {
  const Dtype dtype = RealType(args);
  if (SizeOf(dtype) > 2) return b.Compute(kNextafter, dtype, args.values);
  const bool half = dtype == Dtype::kFloat16;
  const Value from = b.Cast(b.Cast(args[0], dtype), Dtype::kFloat32);
  const Value to = b.Cast(b.Cast(args[1], dtype), Dtype::kFloat32);
  const Value relative =
      b.Apply(kMultiply, {b.Apply(kAbs, {from}), Float(half ? 0x1.4p-11 : 0x1.4p-8)});
  const Value step = b.Apply(kMaximum, {relative, Float(half ? 0x1p-24 : 0x1p-133)});
  const Value direction = b.Apply(kSign, {b.Apply(kSubtract, {to, from})});
  Value next = b.Apply(kAdd, {from, b.Apply(kMultiply, {step, direction})});
  next = b.Apply(kWhere, {b.Apply(kIsinf, {from}),
                          b.Apply(kMultiply, {direction, Float(-LargestOf(dtype))}), next});
  next = b.Apply(kWhere, {next, next, b.Apply(kCopysign, {next, from})});
  return b.Cast(b.Apply(kWhere, {b.Apply(kEqual, {from, to}), to, next}), dtype);
}

Value NanToNum(Builder& b, const Operands& args) {
  if (!IsSet(args.Or(1, Value::Of(true)), "copy"))
    Throw(ErrorKind::kValue, "nan_to_num always copies; write out=x");
  if (!IsInexact(args[0].dtype)) return Typed(b, args[0]);
  return ForEachPart(b, args[0], [&](const Value& x) {
    const auto replace = [&](const Value& found, const Value& with, const Value& in) {
      return b.Compute(kWhere, x.dtype, {found, with, in});
    };
    const double largest = LargestOf(x.dtype);
    Value result = replace(b.Apply(kIsnan, {x}), args.Or(2, Float(0)), x);
    result = replace(b.Apply(kEqual, {x, Float(kInfinity)}), args.Or(3, Float(largest)), result);
    return replace(b.Apply(kEqual, {x, Float(-kInfinity)}), args.Or(4, Float(-largest)), result);
  });
}

Value Isclose(Builder& b, const Operands& args) {
  // A part of the tolerance stays a Python number if it is made of them.
  const auto weakly = [&](Op op, std::initializer_list<Value> values) {
    const Value result = b.Apply(op, values);
    return std::ranges::all_of(values, &Value::weak) ? result.Weakened() : result;
  };
  const Value& x = args[0];
  const Value y = IsInexact(args[1].dtype) ? args[1] : weakly(kToFloat64, {args[1]});
  const Value relative = weakly(kMultiply, {args.Or(2, Float(1e-5)), weakly(kAbs, {y})});
  const Value tolerance = weakly(kAdd, {args.Or(3, Float(1e-8)), relative});
  const Value near = b.Apply(kLessEqual, {b.Apply(kAbs, {b.Apply(kSubtract, {x, y})}), tolerance});
  const Value close =
      b.Apply(kOr, {b.Apply(kAnd, {near, b.Apply(kIsfinite, {y})}), b.Apply(kEqual, {x, y})});
  if (!IsSet(args.Or(4, Value::Of(false)), "equal_nan")) return close;
  return b.Apply(kOr, {close, b.Apply(kAnd, {b.Apply(kIsnan, {x}), b.Apply(kIsnan, {y})})});
}

Value Heaviside(Builder& b, const Operands& args) {
  const Dtype dtype = RealType(args);
  const Value x = b.Cast(args[0], dtype);
  const Value step = b.Apply(kMaximum, {b.Apply(kSign, {x}), Int(0)});
  return b.Compute(kWhere, dtype, {x, step, args[1]});
}

Value Sinc(Builder& b, const Operands& x) {
  const Value angle = b.Apply(kMultiply, {x[0], Float(std::numbers::pi)});
  return b.Apply(kWhere, {angle, b.Apply(kDivide, {b.Apply(kSin, {angle}), angle}), Int(1)});
}

Value Angle(Builder& b, const Operands& args) {
  const Value& z = args[0];
  const Value angle =
      b.Apply(kArctan2, {IsComplex(z.dtype) ? ImaginaryPart(b, z) : Int(0), RealPart(b, z)});
  return IsSet(args.Or(1, Value::Of(false)), "deg")
             ? b.Apply(kMultiply, {angle, Float(1 / kDegree)})
             : angle;
}

Value Logaddexp2(Builder& b, const Operands& x) {
  const Dtype dtype = RealType(x);
  const auto natural = [&](const Value& one) {
    return b.Compute(kMultiply, Dtype::kFloat64, {b.Cast(one, dtype), Float(std::numbers::ln2)});
  };
  const Value sum = b.Apply(kLogaddexp, {natural(x[0]), natural(x[1])});
  return b.Cast(b.Apply(kDivide, {sum, Float(std::numbers::ln2)}), dtype);
}

// Adds up the bits in pairs, nibbles and bytes.
Value BitwiseCount(Builder& b, const Operands& x) {
  if (IsInexact(x[0].dtype)) Throw(ErrorKind::kType, "bitwise_count takes integers");
  Value bits = b.Cast(
      b.Compute(kAbs, Traits(x[0].dtype).kind == 'i' ? Dtype::kInt64 : Dtype::kUint64, {x[0]}),
      Dtype::kUint64);
  for (const auto& [width, mask] :
       {std::pair(1, 0x5555555555555555), {2, 0x3333333333333333}, {4, 0x0f0f0f0f0f0f0f0f}}) {
    const Value upper = b.Apply(kAnd, {b.Apply(kRightShift, {bits, Int(width)}), Int(mask)});
    bits = b.Apply(kAdd, {upper, b.Apply(kAnd, {bits, Int(mask)})});
  }
  return b.Cast(b.Apply(kRemainder, {bits, Int(255)}), Dtype::kUint8);
}

template <Op kOp>
Value Logical(Builder& b, const Operands& x) {
  return b.Compute(kOp, Dtype::kBool, x.values);
}

// A minimum or maximum in which NaN loses.
template <Op kOp>
Value IgnoringNan(Builder& b, const Operands& x) {
  const Value chosen = b.Apply(kOp, x.values);
  if (!IsInexact(chosen.dtype)) return chosen;
  const Value unless_first =
      b.Compute(kWhere, chosen.dtype, {b.Apply(kIsnan, {x[0]}), x[1], chosen});
  return b.Compute(kWhere, chosen.dtype, {b.Apply(kIsnan, {x[1]}), x[0], unless_first});
}

Value Scaled(Builder& b, const Operands& x, double factor) {
  const Dtype dtype = RealType(x);
  return b.Cast(b.Compute(kMultiply, RegisterType(dtype), {x[0], Float(factor)}), dtype);
}

Value Equals(Builder& b, const Operands& x, double value) {
  return b.Compute(kEqual, RealType(x), {x[0], Float(value)});
}

Value Positive(Builder& b, const Operands& x) {
  if (x[0].dtype == Dtype::kBool) Throw(ErrorKind::kType, "positive does not take bool");
  return Typed(b, x[0]);
}

Value Square(Builder& b, const Operands& x) {
  const Value base = BoolAsInt8(b, x[0]);
  return b.Apply(kMultiply, {base, base});
}

Value Reciprocal(Builder& b, const Operands& args) {
  const Value x = BoolAsInt8(b, args[0]);
  if (IsInexact(x.dtype)) return b.Apply(kDivide, {Int(1), x});
  if (Traits(x.dtype).kind == 'u') return b.Apply(kFloorDivide, {Int(1), x});
  return b.Compute(kPower, x.dtype, {x, Int(-1)});
}

Value Conjugate(Builder& b, const Operands& z) {
  return IsComplex(z[0].dtype) ? b.Compute(kConj, z[0].dtype, z.values) : BoolAsInt8(b, z[0]);
}

Value FloatPower(Builder& b, const Operands& x) {
  const bool complex = std::ranges::any_of(x.values, IsComplex, &Value::dtype);
  return b.Compute(kPower, complex ? Dtype::kComplex128 : Dtype::kFloat64, x.values);
}

constexpr Composite kComposites[] = {
    {"angle", "z deg?", Angle},
    {"bitwise_count", "x", BitwiseCount},
    {"clip", "x|a min|a_min? max|a_max?", Clip},
    {"conj conjugate", "x", Conjugate},
    {"deg2rad radians", "x", [](Builder& b, const Operands& x) { return Scaled(b, x, kDegree); }},
    {"fabs", "x",
     [](Builder& b, const Operands& x) { return b.Compute(kAbs, RealType(x), x.values); }},
    {"float_power", "x1 x2", FloatPower},
    {"fmax", "x1 x2", IgnoringNan<kMaximum>},
    {"fmin", "x1 x2", IgnoringNan<kMinimum>},
    {"heaviside", "x1 x2", Heaviside},
    {"imag", "x|val", [](Builder& b, const Operands& z) { return ImaginaryPart(b, z[0]); }},
    {"isclose", "a b rtol? atol? equal_nan?", Isclose},
    {"iscomplex", "x",
     [](Builder& b, const Operands& z) { return b.Cast(ImaginaryPart(b, z[0]), Dtype::kBool); }},
    {"isneginf", "x", [](Builder& b, const Operands& x) { return Equals(b, x, -kInfinity); }},
    {"isposinf", "x", [](Builder& b, const Operands& x) { return Equals(b, x, kInfinity); }},
    {"isreal", "x",
     [](Builder& b, const Operands& z) {
       return b.Compute(kInvert, Dtype::kBool, {ImaginaryPart(b, z[0])});
     }},
    {"logaddexp2", "x1 x2", Logaddexp2},
    {"logical_and", "x1 x2", Logical<kAnd>},
    {"logical_not", "x", Logical<kInvert>},
    {"logical_or", "x1 x2", Logical<kOr>},
    {"logical_xor", "x1 x2", Logical<kXor>},
    {"nan_to_num", "x copy? nan? posinf? neginf?", NanToNum},
    {"nextafter", "x1 x2", Nextafter},
    {"positive", "x", Positive},
    {"rad2deg degrees", "x",
     [](Builder& b, const Operands& x) { return Scaled(b, x, 1 / kDegree); }},
    {"real", "x|val", [](Builder& b, const Operands& z) { return RealPart(b, z[0]); }},
    {"reciprocal", "x", Reciprocal},
    {"round around", "x|a decimals?", Round},
    {"sinc", "x", Sinc},
    {"square", "x", Square},
};

}  // namespace

std::span<const Composite> Composites() { return kComposites; }

}  // namespace gpuferry::server
