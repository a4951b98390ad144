#include <array>

#include "server/expr/functions/arrays/joining.h"
#include "server/expr/functions/idioms.h"
#include "server/expr/functions/indexing.h"
#include "server/expr/functions/ordering/searching.h"
#include "server/expr/functions/ordering/sorting.h"
#include "server/expr/functions/reductions.h"
#include "server/expr/functions/tables.h"

namespace gpuferry::server {
namespace {

// What a call gives besides the distinct values.
enum Extras { kNoExtras = 0, kIndices = 1, kInverse = 2, kCounts = 4, kAllExtras = 7 };

// Where a run of equal elements begins, in a sorted vector.
Tensor RunStarts(const Tensor& sorted, bool equal_nan) {
  const Tensor position = sorted.graph().Iota(sorted.shape());
  const Tensor previous = Lookup(sorted, position - 1);
  Tensor differs = NotEqual(sorted, previous);
  if (equal_nan && IsInexact(sorted.dtype())) differs = differs & ~IsNan(previous);
  return differs | Equal(position, 0);
}

// The number of each element's run, at the place that the element had before sorting.
Tensor RunNumbers(const Tensor& order, const Tensor& starts) {
  if (order.size() == 0) return order;
  Graph& graph = order.graph();
  const Tensor zeros = graph.Whole(Full(graph, order.shape(), 0, Dtype::kInt64));
  return {graph.Scatter(LoopOutput::kScatter, zeros.node, order, Cumsum(starts, 0) - 1),
          zeros.layout};
}

// For each element, the number of distinct ones that sort before it.
Tensor Ranks(const Tensor& x) {
  const Tensor order = Argsort(Flatten(x), 0);
  return Reshape(RunNumbers(order, RunStarts(Lookup(x, order), true)), x.shape());
}

// A number for each row of a matrix, with the rows' order. Each round halves the columns.
Tensor RowKeys(const Tensor& rows) {
  const int64_t count = rows.shape()[0];
  const Tensor zeros = Full(rows.graph(), {count, 1}, 0, Dtype::kUint64);
  if (rows.size() == 0) return Flatten(zeros);
  if (rows.size() > int64_t{1} << 32) {
    Throw(ErrorKind::kValue, "unique along an axis takes up to 2**32 elements");
  }
  Tensor keys = rows;
  while (keys.shape()[1] > 1) {
    const Tensor ranks = Concatenate(std::array{Cast(Ranks(keys), Dtype::kUint64), zeros}, 1);
    const int64_t pairs = ranks.shape()[1] / 2;
    keys = Apply("<<", {Narrow(ranks, 1, 0, pairs, 2), 32}) | Narrow(ranks, 1, 1, pairs, 2);
  }
  return Flatten(keys);
}

// `starts` marks where the runs begin among the sorted elements, and `firsts` lists those places.
Object Describe(const Tensor& values, const std::optional<Tensor>& order, const Tensor& starts,
                const Tensor& firsts, const Extents& shape, int extras) {
  if (extras == kNoExtras) return values;
  Sequence result;
  const auto add = [&](const char* field, const Tensor& tensor) {
    result.fields.emplace_back(field);
    result.items.emplace_back(tensor);
  };
  add("values", values);
  if ((extras & kIndices) != 0) add("indices", Lookup(*order, firsts));
  if ((extras & kInverse) != 0) add("inverse_indices", Reshape(RunNumbers(*order, starts), shape));
  if ((extras & kCounts) != 0) {
    const Tensor next = starts.graph().Iota(firsts.shape()) + 1;
    add("counts", Where(Less(next, firsts.size()), Lookup(firsts, next), starts.size()) - firsts);
  }
  return result;
}

Object UniqueElements(const Tensor& x, int extras, bool equal_nan) {
  std::optional<Tensor> order;
  if ((extras & (kIndices | kInverse)) != 0) order = Argsort(Flatten(x), 0);
  const Tensor sorted = order ? Lookup(x, *order) : Sorted(Flatten(x), 0);
  const Tensor starts = RunStarts(sorted, equal_nan);
  const Tensor firsts = FlatNonzero(starts);
  return Describe(Lookup(sorted, firsts), order, starts, firsts, x.shape(), extras);
}

// As in NumPy, a slice with a NaN equals no other.
Object UniqueSlices(const Tensor& x, int axis, int extras) {
  std::vector<int> others = AllAxes(x.rank());
  std::erase(others, axis);
  const Tensor keys = RowKeys(JoinAxesLast(x, others));
  const Tensor order = Argsort(keys, 0);
  const Tensor starts = RunStarts(Lookup(keys, order), true) | Lookup(Any(IsNan(x), others), order);
  const Tensor firsts = FlatNonzero(starts);
  return Describe(Take(x, Lookup(order, firsts), axis), order, starts, firsts, keys.shape(),
                  extras);
}

Object Unique(const Arguments& args) {
  const Tensor x = args["x"].AsTensor();
  const int extras = (args["return_index"].BoolOr(false) ? kIndices : 0) |
                     (args["return_inverse"].BoolOr(false) ? kInverse : 0) |
                     (args["return_counts"].BoolOr(false) ? kCounts : 0);
  if (args["axis"]) {
    const int axis = args["axis"].AsAxis(x.rank());
    if (x.rank() > 1) return UniqueSlices(x, axis, extras);
  }
  return UniqueElements(x, extras, args["equal_nan"].BoolOr(true));
}

Object StandardUnique(const Arguments& args, int extras) {
  return UniqueElements(args["x"].AsTensor(), extras, false);
}

Object IsIn(const Arguments& args) {
  const Tensor x = args["x1"].AsTensor();
  const Tensor members = Sorted(Flatten(args["x2"].AsTensor()), 0);
  const Tensor place = Searchsorted(members, x, Side::kLeft);
  const Tensor found = Less(place, members.size()) & Equal(Lookup(members, place), x);
  return args["invert"].BoolOr(false) ? ~found : found;
}

constexpr Function kFunctions[] = {
    {"unique", "x|ar return_index? return_inverse? return_counts? axis? equal_nan? sorted?",
     Unique},
    {"unique_values", "x", Bound<StandardUnique, kNoExtras>},
    {"unique_counts", "x", Bound<StandardUnique, kCounts>},
    {"unique_inverse", "x", Bound<StandardUnique, kInverse>},
    {"unique_all", "x", Bound<StandardUnique, kAllExtras>},
    {"isin", "x1|element x2|test_elements assume_unique? invert?", IsIn},
};

}  // namespace

std::span<const Function> SetFunctions() { return kFunctions; }

}  // namespace gpuferry::server
