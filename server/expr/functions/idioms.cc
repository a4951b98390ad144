#include "server/expr/functions/idioms.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"

#include "server/expr/functions/reductions.h"

namespace gpuferry::server {

Term AsTerm(const Argument& argument) {
  if (const auto* constant = argument.object().As<Value>()) return *constant;
  return argument.AsTensor();
}

Tensor ToTensor(Graph& graph, const Term& term, Dtype dtype) {
  const auto* tensor = std::get_if<Tensor>(&term);
  return tensor != nullptr ? Cast(*tensor, dtype) : Full(graph, {}, term, dtype);
}

long double AsExactNumber(const Argument& argument) {
  const auto* constant = argument.object().As<Value>();
  if (constant != nullptr && constant->Weakened().integer) {
    return constant->Weakened().integer->near();
  }
  if (IsInexact(Promoted({AsTerm(argument)}))) return argument.AsDouble();
  return argument.AsInt();
}

Object TupleOfInts(const Extents& values) {
  Sequence tuple;
  for (const int64_t value : values) tuple.items.push_back(IntObject(value));
  return tuple;
}

std::vector<int> AllAxes(int rank) {
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Extents Collapsed(Extents shape, std::span<const int> axes) {
  for (const int axis : axes) shape[axis] = 1;
  return shape;
}

Tensor JoinAxesLast(const Tensor& x, std::span<const int> axes) {
  std::vector<int> order = AllAxes(x.rank());
  const auto joined = std::ranges::stable_partition(
      order, [&](int axis) { return std::ranges::find(axes, axis) == axes.end(); });
  const Layout moved = x.layout.Permute(order);
  const auto* const boundary = moved.shape.end() - joined.size();
  Extents shape(moved.shape.begin(), boundary);
  shape.push_back(CountOf({boundary, moved.shape.end()}));
  return Reshape(x.With(moved), shape);
}

Layout PaddedToRank(Layout layout, int64_t rank) {
  if (std::cmp_greater(rank, kMaxDimensions)) {
    Throw(ErrorKind::kValue,
          absl::StrCat("an array has up to ", kMaxDimensions, " axes, not ", rank));
  }
  while (layout.rank() < rank) layout = layout.InsertAxis(0);
  return layout;
}

Lanes LanesOf(const Arguments& args) {
  Tensor x = args["x"].AsTensor();
  if (!args["axis"] || x.rank() == 0) x = Flatten(x);
  return {x, args["axis"].AxisOr(0, x.rank())};
}

Tensor Lookup(const Tensor& x, const Tensor& positions) {
  Graph& graph = x.graph();
  if (x.size() == 0) return Full(graph, positions.shape(), false, x.dtype());
  return graph.Gather(graph.Whole(x).node, positions);
}

Tensor LookupInRows(const Tensor& x, const Tensor& positions) {
  if (x.rank() == 1) return Lookup(x, positions);
  Extents rows = x.shape();
  rows.back() = 1;
  return Lookup(x, x.graph().Iota(rows) * x.shape().back() + positions);
}

Tensor RequireAll(const Tensor& holds, const Tensor& value, const std::string& message) {
  Graph& graph = value.graph();
  const absl::Status error = MakeError(ErrorKind::kValue, message);
  const Tensor all = All(holds, AllAxes(holds.rank()));
  return graph.Require(BroadcastTo(all, value.shape()), value, error);
}

}  // namespace gpuferry::server
