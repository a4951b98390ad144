// Means, variances and covariances. They are worked out in double precision, and rounded once.

#include <algorithm>
#include <array>

#include "server/expr/functions/arrays/joining.h"
#include "server/expr/functions/idioms.h"
#include "server/expr/functions/reductions.h"
#include "server/expr/functions/tables.h"

namespace gpuferry::server {
namespace {

// The elements that take part in a statistic.
struct Sample {
  Tensor Total(const Tensor& terms, bool keepdims) const {
    return Sum(mask ? Where(*mask, terms, false) : terms, axes, keepdims);
  }

  // Their number less `correction`, but at least 0.
  Term Count(bool keepdims, double correction = 0) const {
    if (!mask) return std::max(static_cast<double>(ReducedCount(x, axes)) - correction, 0.0);
    return Apply("maximum", {Sum(*mask, axes, keepdims) - correction, 0});
  }

  Tensor Mean(bool keepdims) const { return Total(x, keepdims) / Count(keepdims); }

  Tensor x;  // in double precision
  std::span<const int> axes;
  std::optional<Tensor> mask;
};

Tensor Widened(const Tensor& x) { return Cast(x, DoubleDtype(x.dtype())); }

Sample SampleOf(const Arguments& args, const Tensor& x, std::span<const int> axes, bool skip_nan) {
  std::optional<Tensor> mask = MaskOf(args, x);
  if (skip_nan && IsInexact(x.dtype())) mask = mask ? *mask & Equal(x, x) : Equal(x, x);
  return {Widened(x), axes, mask};
}

Tensor SquaredMagnitude(const Tensor& x) {
  if (!IsComplex(x.dtype())) return x * x;
  return SquaredMagnitude(Apply("real", {x})) + SquaredMagnitude(Apply("imag", {x}));
}

Tensor CallMean(const Arguments& args, bool skip_nan) {
  const auto [x, axes, keepdims] = ReductionArguments(args, /*as_ufunc=*/false);
  const Dtype dtype = args["dtype"].MaybeDtype().value_or(InexactDtype(x.dtype()));
  const Tensor terms = IsInexact(dtype) ? x : Cast(x, dtype);
  return Cast(SampleOf(args, terms, axes, skip_nan).Mean(keepdims), dtype);
}

Tensor CallSpread(const Arguments& args, bool root, bool skip_nan) {
  const auto [x, axes, keepdims] = ReductionArguments(args, /*as_ufunc=*/false);
  const Sample sample = SampleOf(args, x, axes, skip_nan);
  const Tensor mean = args["mean"] ? args["mean"].AsTensor() : sample.Mean(true);
  const Tensor squares = SquaredMagnitude(sample.x - BroadcastTo(mean, x.shape()));
  const double correction = args["correction"] ? args["correction"].AsDouble() : 0;
  const Tensor variance = sample.Total(squares, keepdims) / sample.Count(keepdims, correction);
  const Dtype dtype = args["dtype"].MaybeDtype().value_or(PartType(InexactDtype(x.dtype())));
  return Cast(root ? Apply("sqrt", {variance}) : variance, dtype);
}

// Weights have the array's shape, or else the extents of `axes`.
Tensor WeightsFor(const Argument& argument, const Tensor& x, std::span<const int> axes,
                  bool has_axis) {
  Tensor weights = argument.AsTensor();
  if (weights.shape() == x.shape()) return weights;
  if (!has_axis) argument.Refuse(ErrorKind::kType, "needs an axis if it has another shape");
  if (weights.shape() != x.layout.Permute(axes).shape) {
    argument.Refuse(ErrorKind::kValue, "must have the array's extents along the axes");
  }
  Layout spread = {x.shape(), Extents(x.rank(), 0), weights.layout.offset};
  for (size_t i = 0; i < axes.size(); ++i) spread.strides[axes[i]] = weights.layout.strides[i];
  return weights.With(spread);
}

Object Average(const Arguments& args) {
  const auto [x, axes, keepdims] = ReductionArguments(args, /*as_ufunc=*/false);
  const bool returned = args["returned"].BoolOr(false);
  if (!args["weights"]) {
    const Tensor mean = Mean(x, axes, keepdims);
    if (!returned) return mean;
    return Sequence{{mean, Full(args.graph, mean.shape(), ReducedCount(x, axes), mean.dtype())}};
  }
  const Tensor weights = WeightsFor(args["weights"], x, axes, static_cast<bool>(args["axis"]));
  const Dtype dtype = Promoted({IsInexact(x.dtype()) ? x : Widened(x), weights});
  Tensor total = Sum(Widened(weights), axes, keepdims);
  total = args.graph.Require(NotEqual(total, 0), total,
                             MakeError(ErrorKind::kValue, "the weights of an average sum to zero"));
  const Tensor mean = Cast(Sum(Widened(x) * weights, axes, keepdims) / total, dtype);
  if (!returned) return mean;
  return Sequence{{mean, Cast(total, dtype)}};
}

// A row for each variable of "x" and "y".
Tensor Variables(const Arguments& args) {
  std::vector<Tensor> parts;
  for (const char* name : {"x", "y"}) {
    if (!parts.empty() && !args[name]) break;
    const Tensor given = args[name].AsTensor();
    if (given.rank() > 2) args[name].Refuse(ErrorKind::kValue, "has more than 2 axes");
    const Tensor rows = given.With(PaddedToRank(given.layout, 2));
    const bool is_row = parts.empty() ? given.rank() < 2 : rows.shape()[0] == 1;
    parts.push_back(args["rowvar"].BoolOr(true) || is_row ? rows : MoveAxis(rows, 0, 1));
  }
  const Tensor joined = Concatenate(parts, 0);
  return Cast(joined, args["dtype"].MaybeDtype().value_or(DoubleDtype(joined.dtype())));
}

Tensor Covariance(const Tensor& variables, int64_t correction) {
  const Tensor centered = variables - Mean(variables, std::array{1}, true);
  const Tensor columns = MoveAxis(centered, 0, 1);
  const double count = static_cast<double>(variables.shape()[1]) - static_cast<double>(correction);
  return Matmul(centered, IsComplex(columns.dtype()) ? Apply("conj", {columns}) : columns) /
         std::max(count, 0.0);
}

Tensor Squeezed(const Tensor& matrix) { return matrix.size() == 1 ? Reshape(matrix, {}) : matrix; }

Object Cov(const Arguments& args) {
  const int64_t correction = args["ddof"].IntOr(args["bias"].BoolOr(false) ? 0 : 1);
  return Squeezed(Covariance(Variables(args), correction));
}

Object Corrcoef(const Arguments& args) {
  const Tensor covariance = Covariance(Variables(args), 1);
  const int64_t count = covariance.shape()[0];
  const Tensor variances = Narrow(Flatten(covariance), 0, 0, count, count + 1);
  const Tensor deviations = Apply("sqrt", {Apply("real", {variances})});
  const Tensor ratios = covariance / InsertAxis(deviations, 1) / deviations;
  if (!IsComplex(ratios.dtype())) return Squeezed(Clamp(ratios, -1, 1));
  const std::array parts = {Clamp(Apply("real", {ratios}), -1, 1),
                            Clamp(Apply("imag", {ratios}), -1, 1)};
  return Squeezed(args.graph.Map(Op::kMakeComplex, ratios.dtype(), parts));
}

constexpr char kOfMean[] = "x|a axis? dtype? keepdims? where?";
constexpr char kOfSpread[] = "x|a axis? dtype? correction|ddof? keepdims? where? mean?";

constexpr Function kFunctions[] = {
    {"mean", kOfMean, Bound<CallMean, false>},
    {"nanmean", kOfMean, Bound<CallMean, true>},
    {"var", kOfSpread, Bound<CallSpread, false, false>},
    {"std", kOfSpread, Bound<CallSpread, true, false>},
    {"nanvar", kOfSpread, Bound<CallSpread, false, true>},
    {"nanstd", kOfSpread, Bound<CallSpread, true, true>},
    {"average", "x|a axis? weights? returned? keepdims?", Average},
    {"cov", "x|m y? rowvar? bias? ddof? dtype?", Cov},
    {"corrcoef", "x y? rowvar? dtype?", Corrcoef},
};

}  // namespace

Tensor Mean(const Tensor& x, std::span<const int> axes, bool keepdims) {
  return Cast(Sample{Widened(x), axes}.Mean(keepdims), InexactDtype(x.dtype()));
}

std::span<const Function> StatisticsFunctions() { return kFunctions; }

}  // namespace gpuferry::server
