#include <array>
#include <limits>

#include "absl/strings/str_cat.h"

#include "server/expr/functions/idioms.h"
#include "server/expr/functions/ordering/sorting.h"
#include "server/expr/functions/reductions.h"
#include "server/expr/functions/tables.h"

namespace gpuferry::server {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// The elements behind each result, as a sorted row.
class OrderStatistics {
 public:
  OrderStatistics(const ReductionArguments& call, bool skip_nan)
      : rows_(JoinAxesLast(call.x, call.axes)) {
    const int axis = rows_.rank() - 1;
    const int64_t length = rows_.shape().back();
    shape_ = call.keepdims ? Collapsed(call.x.shape(), call.axes)
                           : Extents(rows_.shape().begin(), rows_.shape().end() - 1);
    rows_ = length == 0 ? Mean(rows_, {&axis, 1}, true) : Sorted(rows_, axis);
    const Extents column = Collapsed(rows_.shape(), {&axis, 1});
    last_ = skip_nan ? Apply("maximum", {Sum(Equal(rows_, rows_), {&axis, 1}, true) - 1, 0})
                     : Full(rows_.graph(), column, rows_.shape().back() - 1, Dtype::kInt64);
  }

  // The position of the last element that counts, as a column.
  const Tensor& last() const { return last_; }
  Tensor At(const Tensor& positions) const {
    return LookupInRows(rows_, Clamp(Cast(positions, Dtype::kInt64), 0, last_));
  }

  // `values` has a column for each of the `quantiles`. A NaN that counts spoils its row.
  Tensor Finish(Tensor values, Extents quantiles) const {
    if (IsInexact(rows_.dtype())) values = Where(IsNan(At(last_)), kNan, values);
    quantiles.insert(quantiles.end(), shape_.begin(), shape_.end());
    return Reshape(MoveAxis(values, values.rank() - 1, 0), quantiles);
  }

 private:
  Tensor rows_;
  Tensor last_;
  Extents shape_;
};

Tensor Median(const Arguments& args, bool skip_nan) {
  const OrderStatistics sorted(ReductionArguments(args, /*as_ufunc=*/false), skip_nan);
  const Tensor low = sorted.At(Apply("//", {sorted.last(), 2}));
  const Tensor high = sorted.At(Apply("//", {sorted.last() + 1, 2}));
  const Tensor wide = Cast(low, DoubleDtype(low.dtype()));
  const Tensor middle = Where(Equal(low, high), wide, (wide + high) / 2);
  return sorted.Finish(Cast(middle, InexactDtype(low.dtype())), {});
}

// Exact at both ends, and monotonic.
Tensor Between(const Tensor& low, const Tensor& high, const Tensor& share, Dtype dtype) {
  const Tensor from = Cast(low, dtype);
  const Tensor gap = Cast(high, dtype) - from;
  return Where(Less(share, 0.5), from + gap * Cast(share, dtype),
               Cast(high, dtype) - gap * Cast(1 - share, dtype));
}

Tensor Quantile(const Arguments& args, int whole, bool skip_nan) {
  const ReductionArguments call(args, /*as_ufunc=*/false);
  if (IsComplex(call.x.dtype())) args["x"].Refuse(ErrorKind::kType, "must be real");
  const std::string_view method =
      args["method"].OneOf({"linear", "lower", "higher", "nearest", "midpoint"});
  const Tensor given = args["q"].AsTensor();
  if (IsComplex(given.dtype())) args["q"].Refuse(ErrorKind::kType, "must be real");
  const Tensor shares = Flatten(whole == 1 ? given : given / whole);
  const Tensor q =
      args.graph.Require(LessEqual(0, shares) & LessEqual(shares, 1), shares,
                         MakeError(ErrorKind::kValue, absl::StrCat("q must be from 0 to ", whole)));

  const OrderStatistics sorted(call, skip_nan);
  const Tensor position = sorted.last() * Cast(q, Dtype::kFloat64);
  const Tensor below = Apply("floor", {position});
  if (method != "midpoint" && (method != "linear" || !IsFloat(q.dtype()))) {
    const char* rounding = method == "higher" ? "ceil" : method == "nearest" ? "rint" : "floor";
    return sorted.Finish(sorted.At(Apply(rounding, {position})), given.shape());
  }
  const auto* constant = args["q"].object().As<Value>();
  const bool weak = constant != nullptr && constant->weak;
  const Dtype dtype = Promoted({call.x, weak ? Term(1.0) : Term(Cast(q, InexactDtype(q.dtype())))});
  const Tensor share = method == "linear" ? position - below : Less(below, position) * 0.5;
  return sorted.Finish(Between(sorted.At(below), sorted.At(below + 1), share, dtype),
                       given.shape());
}

constexpr char kOfQuantile[] = "x|a q axis? method? keepdims?";

constexpr Function kFunctions[] = {
    {"median", "x|a axis? keepdims?", Bound<Median, false>},
    {"nanmedian", "x|a axis? keepdims?", Bound<Median, true>},
    {"quantile", kOfQuantile, Bound<Quantile, 1, false>},
    {"nanquantile", kOfQuantile, Bound<Quantile, 1, true>},
    {"percentile", kOfQuantile, Bound<Quantile, 100, false>},
    {"nanpercentile", kOfQuantile, Bound<Quantile, 100, true>},
};

}  // namespace

std::span<const Function> QuantileFunctions() { return kFunctions; }

}  // namespace gpuferry::server
