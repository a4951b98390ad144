#include "server/expr/functions/reductions.h"

#include <array>
#include <limits>

#include "server/expr/functions/idioms.h"
#include "server/expr/functions/tables.h"

namespace gpuferry::server {
namespace {

using Axes = std::span<const int>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

uint64_t BitsOf(Axes axes) {
  uint64_t bits = 0;
  for (const int axis : axes) bits |= uint64_t{1} << axis;
  return bits;
}

Extents ResultShape(const Tensor& x, Axes axes, bool keepdims) {
  if (keepdims) return Collapsed(x.shape(), axes);
  const uint64_t reduced = BitsOf(axes);
  Extents shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if ((reduced >> axis & 1) == 0) shape.push_back(x.shape()[axis]);
  }
  return shape;
}

// `identity` is the result where there are no elements.
Tensor Reduce(Combine combine, const Tensor& x, Axes axes, bool keepdims, bool identity) {
  const Extents shape = ResultShape(x, axes, keepdims);
  if (x.size() == 0) return Full(x.graph(), shape, identity, x.dtype());
  if (ReducedCount(x, axes) == 1) return Reshape(x, shape);
  return Reshape(x.graph().Reduce(combine, x, BitsOf(axes)), shape);
}

Tensor Accumulate(Combine combine, const Tensor& x, Axes axes, bool keepdims,
                  std::optional<Dtype> dtype) {
  const Dtype result = dtype.value_or(SumDtype(x.dtype()));
  const Tensor terms = Cast(Cast(x, result), SumDtype(result));
  const Tensor total = Reduce(combine, terms, axes, keepdims, combine == Combine::kProduct);
  if (combine == Combine::kSum || !IsInexact(result) || x.size() == 0) return Cast(total, result);
  // A partial product may overflow before it meets a zero from another part.
  const Tensor kinds =
      Where(Apply("isfinite", {terms}), Cast(NotEqual(terms, 0), Dtype::kInt32), -1);
  const Tensor is_zero = Equal(Reduce(Combine::kMin, kinds, axes, keepdims, false), 0);
  return Cast(Where(is_zero & IsNan(total), 0, total), result);
}

void CheckNotEmpty(const Tensor& x, Axes axes) {
  if (ReducedCount(x, axes) == 0) {
    Throw(ErrorKind::kValue, "an empty array has no minimum or maximum");
  }
}

Tensor Extreme(bool largest, const Tensor& x, Axes axes, bool keepdims);

// Real numbers that are largest where `x` is extreme: by real part, and then by imaginary part.
Tensor ComplexScores(bool largest, const Tensor& x, Axes axes) {
  const Tensor real = Apply("real", {x});
  const Tensor leads = Equal(real, Extreme(largest, real, axes, true));
  const Tensor imag = Where(leads, Apply("imag", {x}), largest ? -kInfinity : kInfinity);
  const Tensor wins = leads & Equal(imag, Extreme(largest, imag, axes, true));
  return Where(IsNan(x), 2, Cast(wins, Dtype::kInt32));
}

Tensor ArgExtreme(bool largest, const Tensor& x, Axes axes, bool keepdims) {
  CheckNotEmpty(x, axes);
  const Extents shape = ResultShape(x, axes, keepdims);
  if (x.size() == 0) return Full(x.graph(), shape, 0, Dtype::kInt64);
  if (ReducedCount(x, axes) == 1) return Reshape(ZerosFrom(x), shape);
  if (IsComplex(x.dtype()))
    return ArgExtreme(true, ComplexScores(largest, x, axes), axes, keepdims);
  const Combine combine = largest ? Combine::kArgMax : Combine::kArgMin;
  return Reshape(x.graph().Reduce(combine, x, BitsOf(axes)), shape);
}

Tensor Extreme(bool largest, const Tensor& x, Axes axes, bool keepdims) {
  CheckNotEmpty(x, axes);
  if (!IsComplex(x.dtype())) {
    return Reduce(largest ? Combine::kMax : Combine::kMin, x, axes, keepdims, false);
  }
  const Tensor rows = JoinAxesLast(x, axes);
  const Tensor positions = ArgExtreme(largest, rows, std::array{rows.rank() - 1}, true);
  return Reshape(LookupInRows(rows, positions), ResultShape(x, axes, keepdims));
}

// `x`, with `filler` where the argument "where" is false.
Tensor Masked(const Arguments& args, const Tensor& x, const Term& filler) {
  const std::optional<Tensor> mask = MaskOf(args, x);
  return mask ? Where(*mask, x, filler) : x;
}

Tensor WithoutNan(const Tensor& x, const Term& filler) {
  return IsInexact(x.dtype()) ? Where(IsNan(x), filler, x) : x;
}

Tensor CallAccumulate(const Arguments& args, Combine combine, bool skip_nan) {
  const auto [x, axes, keepdims] = ReductionArguments(args);
  const bool identity = combine == Combine::kProduct;
  const Tensor terms = Masked(args, skip_nan ? WithoutNan(x, identity) : x, identity);
  Tensor total = Accumulate(combine, terms, axes, keepdims, args["dtype"].MaybeDtype());
  if (!args["initial"]) return total;
  return Apply(identity ? "*" : "+", {total, args["initial"].AsTensor(total.dtype())});
}

Tensor CallExtreme(const Arguments& args, bool largest) {
  const Object& axis = args["axis"].object();
  if ((axis.As<Value>() || axis.As<Array>()) && IsInexact(args["axis"].AsTensor().dtype()))
    args["axis"].Refuse(ErrorKind::kType,
                        "expected an integer; minimum and maximum compare two arrays");
  const auto [x, axes, keepdims] = ReductionArguments(args);
  if (!args["initial"]) {
    if (args["where"]) args["where"].Refuse(ErrorKind::kValue, "needs `initial` too");
    return Extreme(largest, x, axes, keepdims);
  }
  const Tensor initial = args["initial"].AsTensor(x.dtype());
  if (x.size() == 0) return BroadcastTo(initial, ResultShape(x, axes, keepdims));
  const Tensor found = Extreme(largest, Masked(args, x, initial), axes, keepdims);
  return Apply(largest ? "maximum" : "minimum", {found, initial});
}

Tensor CallNanExtreme(const Arguments& args, bool largest) {
  const auto [x, axes, keepdims] = ReductionArguments(args);
  Tensor found = Extreme(largest, WithoutNan(x, largest ? -kInfinity : kInfinity), axes, keepdims);
  return IsInexact(x.dtype()) ? Where(All(IsNan(x), axes, keepdims), kNan, found) : found;
}

Tensor CallArgExtreme(const Arguments& args, bool largest, bool skip_nan) {
  if (args["axis"].object().As<Sequence>() != nullptr) {
    args["axis"].Refuse(ErrorKind::kType, "must be one axis");
  }
  const auto [x, axes, keepdims] = ReductionArguments(args);
  if (!skip_nan || !IsInexact(x.dtype())) return ArgExtreme(largest, x, axes, keepdims);
  const Tensor numbers = WithoutNan(x, largest ? -kInfinity : kInfinity);
  const Tensor found = ArgExtreme(largest, numbers, axes, keepdims);
  return args.graph.Require(Any(~IsNan(x), axes, keepdims), found,
                            MakeError(ErrorKind::kValue, "a slice has nothing but NaN"));
}

Object CallAll(const Arguments& args) {
  const auto [x, axes, keepdims] = ReductionArguments(args);
  return All(Masked(args, x, true), axes, keepdims);
}

Object CallAny(const Arguments& args) {
  const auto [x, axes, keepdims] = ReductionArguments(args);
  return Any(Masked(args, x, false), axes, keepdims);
}

Object CountNonzero(const Arguments& args) {
  const auto [x, axes, keepdims] = ReductionArguments(args);
  return Sum(Cast(x, Dtype::kBool), axes, keepdims);
}

Object PeakToPeak(const Arguments& args) {
  const auto [x, axes, keepdims] = ReductionArguments(args);
  return Max(x, axes, keepdims) - Min(x, axes, keepdims);
}

Object AllClose(const Arguments& args) {
  const Tensor close =
      Apply("isclose", {args["a"].AsTensor(), AsTerm(args["b"]), TermOr(args["rtol"], 1e-5),
                        TermOr(args["atol"], 1e-8), args["equal_nan"].BoolOr(false)});
  return All(close, AllAxes(close.rank()));
}

Object ArrayEqual(const Arguments& args) {
  const Tensor x = args["a1"].AsTensor();
  const Tensor y = args["a2"].AsTensor();
  if (x.shape() != y.shape()) return Full(args.graph, {}, false, Dtype::kBool);
  Tensor same = Equal(x, y);
  if (args["equal_nan"].BoolOr(false)) same = same | (IsNan(x) & IsNan(y));
  return All(same, AllAxes(x.rank()));
}

constexpr char kOfSum[] = "x|a axis? dtype? keepdims? initial? where?";
constexpr char kOfExtreme[] = "x|a axis? keepdims? initial? where?";
constexpr char kPlain[] = "x|a axis? keepdims?";

constexpr Function kFunctions[] = {
    {"sum", kOfSum, Bound<CallAccumulate, Combine::kSum, false>},
    {"prod", kOfSum, Bound<CallAccumulate, Combine::kProduct, false>},
    {"nansum", kOfSum, Bound<CallAccumulate, Combine::kSum, true>},
    {"nanprod", kOfSum, Bound<CallAccumulate, Combine::kProduct, true>},
    {"min amin", kOfExtreme, Bound<CallExtreme, false>},
    {"max amax", kOfExtreme, Bound<CallExtreme, true>},
    {"nanmin", kPlain, Bound<CallNanExtreme, false>},
    {"nanmax", kPlain, Bound<CallNanExtreme, true>},
    {"argmin", kPlain, Bound<CallArgExtreme, false, false>},
    {"argmax", kPlain, Bound<CallArgExtreme, true, false>},
    {"nanargmin", kPlain, Bound<CallArgExtreme, false, true>},
    {"nanargmax", kPlain, Bound<CallArgExtreme, true, true>},
    {"ptp", kPlain, PeakToPeak},
    {"count_nonzero", kPlain, CountNonzero},
    {"all", "x|a axis? keepdims? where?", CallAll},
    {"any", "x|a axis? keepdims? where?", CallAny},
    {"allclose", "a b rtol? atol? equal_nan?", AllClose},
    {"array_equal", "a1 a2 equal_nan?", ArrayEqual},
};

}  // namespace

ReductionArguments::ReductionArguments(const Arguments& args, bool as_ufunc)
    : x(args["x"].AsTensor()), keepdims(args["keepdims"].BoolOr(false)) {
  const Argument axis = args["axis"];
  if (as_ufunc && x.rank() == 0 && axis.object().As<Value>() != nullptr) {
    axis.AsAxis(1);
  } else {
    axes = axis.AsAxes(x.rank());
  }
}

std::optional<Tensor> MaskOf(const Arguments& args, const Tensor& x) {
  if (!args["where"]) return std::nullopt;
  const Tensor mask = args["where"].AsTensor();
  if (mask.dtype() != Dtype::kBool) args["where"].Refuse(ErrorKind::kType, "must be of bool");
  return BroadcastTo(mask, x.shape());
}

Dtype SumDtype(Dtype dtype) {
  if (IsInexact(dtype)) return dtype;
  return Traits(dtype).kind == 'u' ? Dtype::kUint64 : Dtype::kInt64;
}

int64_t ReducedCount(const Tensor& x, Axes axes) {
  int64_t count = 1;
  for (const int axis : axes) count *= x.shape()[axis];
  return count;
}

Tensor Sum(const Tensor& x, Axes axes, bool keepdims, std::optional<Dtype> dtype) {
  return Accumulate(Combine::kSum, x, axes, keepdims, dtype);
}

Tensor Prod(const Tensor& x, Axes axes, bool keepdims, std::optional<Dtype> dtype) {
  return Accumulate(Combine::kProduct, x, axes, keepdims, dtype);
}

Tensor Min(const Tensor& x, Axes axes, bool keepdims) { return Extreme(false, x, axes, keepdims); }

Tensor Max(const Tensor& x, Axes axes, bool keepdims) { return Extreme(true, x, axes, keepdims); }

Tensor Any(const Tensor& x, Axes axes, bool keepdims) {
  return Reduce(Combine::kMax, Cast(x, Dtype::kBool), axes, keepdims, false);
}

Tensor All(const Tensor& x, Axes axes, bool keepdims) {
  return Reduce(Combine::kMin, Cast(x, Dtype::kBool), axes, keepdims, true);
}

std::span<const Function> ReductionFunctions() { return kFunctions; }

}  // namespace gpuferry::server
