// Running totals, and differences.

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

#include "server/expr/functions/arrays/joining.h"
#include "server/expr/functions/idioms.h"
#include "server/expr/functions/reductions.h"
#include "server/expr/functions/tables.h"

namespace gpuferry::server {
namespace {

// Each order of a difference is a step of the program.
constexpr int64_t kMaxDifferenceOrder = 64;

// The GPU multiplies chunks apart, and one may overflow although an earlier one has reached zero.
Tensor KeepingZeros(const Tensor& factors, const Tensor& products) {
  const Tensor positions = Positions(factors.graph(), factors.shape(), 1);
  const auto first = [&](const Tensor& holds) {
    return Min(Where(holds, positions, factors.shape()[1]), std::array{1}, true);
  };
  const Tensor is_zero = LessEqual(first(Equal(products, 0)), positions) &
                         Less(positions, first(~Apply("isfinite", {factors})));
  return Where(is_zero & IsNan(products), 0, products);
}

Tensor RunningTotals(Combine combine, const Tensor& x, int axis, std::optional<Dtype> dtype) {
  const Dtype result = dtype.value_or(SumDtype(x.dtype()));
  const Extents& shape = x.shape();
  if (x.size() == 0 || shape[axis] == 1) return Cast(x, result);
  const Dtype type = RegisterType(SumDtype(result));
  const int64_t outer = CountOf({shape.begin(), shape.begin() + axis});
  const Extents blocks = {outer, shape[axis], x.size() / outer / shape[axis]};
  const Tensor terms = Reshape(x.graph().Dense(Cast(Cast(x, result), type)), blocks);
  Tensor totals = x.graph().Call(Scan{combine}, {&terms, 1}, {{type, blocks}})[0];
  if (combine == Combine::kProduct && IsInexact(type)) totals = KeepingZeros(terms, totals);
  return Cast(Reshape(totals, shape), result);
}

Tensor CallFlattening(const Arguments& args, Combine combine) {
  const auto [x, axis] = LanesOf(args);
  return RunningTotals(combine, x, axis, args["dtype"].MaybeDtype());
}

Tensor CallStandard(const Arguments& args, Combine combine) {
  if (!args["axis"] && args["x"].AsTensor().rank() > 1) {
    args["axis"].Refuse(ErrorKind::kValue, "is needed for an array with several axes");
  }
  Tensor totals = CallFlattening(args, combine);
  if (!args["include_initial"].BoolOr(false)) return totals;
  const int axis = args["axis"].AxisOr(0, totals.rank());
  const Tensor initial = Full(args.graph, Collapsed(totals.shape(), {&axis, 1}),
                              combine == Combine::kProduct, totals.dtype());
  return Concatenate(std::array{initial, totals}, axis);
}

Object Diff(const Arguments& args) {
  const int64_t order = args["n"].IntOr(1);
  if (order == 0) return args["x"].AsArray();
  if (order < 0 || order > kMaxDifferenceOrder) {
    args["n"].Refuse(ErrorKind::kValue, absl::StrCat("must be from 0 to ", kMaxDifferenceOrder));
  }
  Tensor x = args["x"].AsTensor();
  if (x.rank() == 0) args["x"].Refuse(ErrorKind::kValue, "needs at least one axis");
  const int axis = args["axis"].AxisOr(-1, x.rank());
  const auto border = [&](const char* name) {
    Tensor given = args[name].AsTensor();
    return given.rank() == 0 ? BroadcastTo(given, Collapsed(x.shape(), {&axis, 1})) : given;
  };
  std::vector<Tensor> parts = {x};
  if (args["prepend"]) parts.insert(parts.begin(), border("prepend"));
  if (args["append"]) parts.push_back(border("append"));
  x = Concatenate(parts, axis);
  for (int64_t done = 0; done < order && x.shape()[axis] > 0; ++done) {
    const int64_t count = x.shape()[axis] - 1;
    x = Apply(x.dtype() == Dtype::kBool ? "!=" : "-",
              {Narrow(x, axis, 1, count), Narrow(x, axis, 0, count)});
  }
  return x;
}

constexpr char kStandard[] = "x axis? dtype? include_initial?";

constexpr Function kFunctions[] = {
    {"cumsum", "x|a axis? dtype?", Bound<CallFlattening, Combine::kSum>},
    {"cumprod", "x|a axis? dtype?", Bound<CallFlattening, Combine::kProduct>},
    {"cumulative_sum", kStandard, Bound<CallStandard, Combine::kSum>},
    {"cumulative_prod", kStandard, Bound<CallStandard, Combine::kProduct>},
    {"diff", "x|a n? axis? prepend? append?", Diff},
};

}  // namespace

Tensor Cumsum(const Tensor& x, int axis, std::optional<Dtype> dtype) {
  return RunningTotals(Combine::kSum, x, axis, dtype);
}

std::span<const Function> CumulativeFunctions() { return kFunctions; }

}  // namespace gpuferry::server
