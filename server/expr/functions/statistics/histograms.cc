#include <algorithm>
#include <array>
#include <limits>

#include "server/expr/functions/arrays/creation.h"
#include "server/expr/functions/arrays/joining.h"
#include "server/expr/functions/idioms.h"
#include "server/expr/functions/ordering/searching.h"
#include "server/expr/functions/ordering/sorting.h"
#include "server/expr/functions/reductions.h"
#include "server/expr/functions/tables.h"

namespace gpuferry::server {
namespace {

constexpr std::array kOnlyAxis = {0};

// In both of these, `bins` is a vector of int64 from -1 to `count`, and those two are left out.
Tensor CountByBin(const Tensor& bins, int64_t count) {
  Graph& graph = bins.graph();
  Tensor zeros = graph.Whole(Full(graph, {count}, 0, Dtype::kInt64));
  if (bins.size() == 0 || count == 0) return zeros;
  const Tensor ones = Full(graph, bins.shape(), 1, Dtype::kInt64);
  return {graph.Scatter(LoopOutput::kScatterAdd, zeros.node, bins, ones), zeros.layout};
}

// Atomic additions would round differently from run to run, so it sorts the weights by bin.
Tensor SumByBin(const Tensor& bins, const Tensor& weights, int64_t count) {
  Graph& graph = bins.graph();
  const Dtype dtype = IsInexact(weights.dtype()) ? DoubleDtype(weights.dtype()) : Dtype::kInt64;
  const Tensor zeros = graph.Whole(Full(graph, {count}, 0, dtype));
  if (bins.size() == 0 || count == 0) return Cast(zeros, weights.dtype());

  const bool narrow = count <= std::numeric_limits<int32_t>::max();
  const Tensor order = Argsort(narrow ? Cast(bins, Dtype::kInt32) : bins, 0);
  const Tensor sorted = Lookup(bins, order);
  const Tensor position = graph.Iota(bins.shape());
  const Tensor starts = NotEqual(sorted, Lookup(sorted, position - 1)) | Equal(position, 0);
  const Tensor ends = Lookup(starts, position + 1) | Equal(position, bins.size() - 1);

  const Extents row = {1, bins.size(), 1};
  const std::array inputs = {Reshape(Cast(Lookup(weights, order), dtype), row),
                             Reshape(starts, row)};
  const Tensor totals = Flatten(graph.Call(Scan{Combine::kSum}, inputs, {{dtype, row}})[0]);
  const auto sums =
      graph.Scatter(LoopOutput::kScatter, zeros.node, Where(ends, sorted, -1), totals);
  return Cast({sums, zeros.layout}, weights.dtype());
}

Tensor WeightsLike(const Argument& argument, const Tensor& x) {
  const Tensor weights = argument.AsTensor();
  if (weights.shape() != x.shape())
    argument.Refuse(ErrorKind::kValue, "must have the array's shape");
  return Flatten(weights);
}

Object Bincount(const Arguments& args) {
  const Tensor x = args["x"].AsTensor();
  if (x.rank() != 1) args["x"].Refuse(ErrorKind::kValue, "must have one axis");
  const bool empty_list = x.size() == 0 && args["x"].object().As<Sequence>() != nullptr;
  if (IsInexact(x.dtype()) && !empty_list)
    args["x"].Refuse(ErrorKind::kType, "must be of integers");
  int64_t count = args["minlength"].IntOr(0);
  if (count < 0) args["minlength"].Refuse(ErrorKind::kValue, "must not be negative");
  const Tensor bins = Cast(x, Dtype::kInt64);
  if (x.size() > 0) {
    const std::vector<int64_t> range = args.graph.ReadIntegers(
        Concatenate(std::array{Min(bins, kOnlyAxis, true), Max(bins, kOnlyAxis, true)}, 0));
    if (range[0] < 0) args["x"].Refuse(ErrorKind::kValue, "must have no negative element");
    count = std::max(count, std::min(range[1], kMaxElements) + 1);
  }
  if (!args["weights"]) return CountByBin(bins, count);
  const Tensor weights = WeightsLike(args["weights"], x);
  if (IsComplex(weights.dtype())) args["weights"].Refuse(ErrorKind::kType, "must be real");
  if (x.size() == 0) return CountByBin(bins, count);  // NumPy gives integers here.
  return SumByBin(bins, Cast(weights, Dtype::kFloat64), count);
}

Tensor EvenEdges(const Arguments& args, const Tensor& x, int64_t count) {
  if (count < 1 || count >= kMaxElements) {
    args["bins"].Refuse(ErrorKind::kValue, "must be positive, and under 2**42");
  }
  Term first = 0;
  Term last = 1;
  if (args["range"]) {
    const std::vector<Argument> ends = args["range"].Items();
    if (ends.size() != 2) args["range"].Refuse(ErrorKind::kValue, "must be a pair");
    first = AsTerm(ends[0]);
    last = AsTerm(ends[1]);
  } else if (x.size() > 0) {
    first = Min(x, kOnlyAxis);
    last = Max(x, kOnlyAxis);
  }
  const Tensor low = ToTensor(args.graph, first, Promoted({first, last, 1.0}));
  const Tensor high = ToTensor(args.graph, last, low.dtype());
  if (low.rank() + high.rank() > 0) args["range"].Refuse(ErrorKind::kValue, "must be two numbers");
  const Tensor margin = Cast(Equal(low, high), low.dtype()) * 0.5;
  const Tensor edges = Cast(Linspace(low - margin, high + margin, count + 1, true),
                            InexactDtype(Promoted({first, last, x})));
  return RequireAll(Less(Narrow(edges, 0, 0, count), Narrow(edges, 0, 1, count)), edges,
                    "a histogram's range must be finite, ascending, and wide enough for its bins");
}

bool IsCount(const Argument& bins) {
  if (bins.object().As<std::string>() != nullptr) {
    bins.Refuse(ErrorKind::kValue, "must be a number of bins or their edges");
  }
  return !bins || bins.AsTensor().rank() == 0;
}

Tensor GivenEdges(const Argument& bins) {
  const Tensor edges = bins.AsTensor();
  if (edges.rank() != 1 || edges.size() == 0) bins.Refuse(ErrorKind::kValue, "must be a vector");
  const int64_t count = edges.size() - 1;
  return RequireAll(~Less(Narrow(edges, 0, 1, count), Narrow(edges, 0, 0, count)), edges,
                    "a histogram's edges must ascend");
}

// The last of evenly spaced edges that is at or below each `x`: a guess, corrected for rounding.
Tensor EvenBins(const Tensor& x, const Tensor& edges) {
  const int64_t count = edges.size() - 1;
  const Tensor first = Cast(Select(edges, 0, 0), Dtype::kFloat64);
  const Tensor share = (x - first) / (Select(edges, 0, count) - first);
  const Tensor guess = Clamp(Cast(share * count, Dtype::kInt64), 0, count - 1);
  return guess - 1 + LessEqual(Lookup(edges, guess), x) + LessEqual(Lookup(edges, guess + 1), x);
}

Object Histogram(const Arguments& args) {
  const Tensor given = args["x"].AsTensor();
  if (IsComplex(given.dtype())) args["x"].Refuse(ErrorKind::kType, "must be real");
  const Tensor x = Flatten(given.dtype() == Dtype::kBool ? Cast(given, Dtype::kUint8) : given);
  const bool even = IsCount(args["bins"]);
  const Tensor edges = even ? EvenEdges(args, x, args["bins"].IntOr(10)) : GivenEdges(args["bins"]);
  const int64_t count = edges.size() - 1;
  const Tensor bins = Where(Equal(x, Select(edges, 0, count)), count - 1,  // The last is closed.
                            even ? EvenBins(x, edges) : Searchsorted(edges, x, Side::kRight) - 1);
  Tensor totals = args["weights"] ? SumByBin(bins, WeightsLike(args["weights"], given), count)
                                  : CountByBin(bins, count);
  if (args["density"].BoolOr(false)) {
    const Tensor widths = Narrow(edges, 0, 1, count) - Narrow(edges, 0, 0, count);
    totals = totals / Cast(widths, Dtype::kFloat64) / Sum(totals, kOnlyAxis);
  }
  return Sequence{{totals, edges}};
}

constexpr Function kFunctions[] = {
    {"bincount", "x weights? minlength?", Bincount},
    {"histogram", "x|a bins? range? density? weights?", Histogram},
};

}  // namespace

std::span<const Function> HistogramFunctions() { return kFunctions; }

}  // namespace gpuferry::server
