// The manipulations that give a view, which shares its elements with the array.

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"

#include "server/expr/functions/idioms.h"
#include "server/expr/functions/indexing.h"
#include "server/expr/functions/tables.h"

namespace gpuferry::server {
namespace {

Layout Transposed(const Layout& layout) {
  std::vector<int> axes = AllAxes(layout.rank());
  std::ranges::reverse(axes);
  return layout.Permute(axes);
}

Layout Swapped(const Layout& layout, int first, int second) {
  std::vector<int> axes = AllAxes(layout.rank());
  std::swap(axes[first], axes[second]);
  return layout.Permute(axes);
}

// Reads and writes the elements in the order that the argument "order" names.
Tensor ReshapeInOrder(const Arguments& args, const Tensor& x, Extents shape) {
  if (args["order"].OneOf({"C", "F"}) == "C") return Reshape(x, shape);
  std::ranges::reverse(shape);
  const Tensor reshaped = Reshape(x.With(Transposed(x.layout)), shape);
  return reshaped.With(Transposed(reshaped.layout));
}

// A method takes a tuple, or else its items.
Argument Unpacked(const Argument& rest) {
  const std::vector<Argument> items = rest.Items();
  return items.size() == 1 ? items[0] : rest;
}

Object CallReshape(const Arguments& args, bool is_method) {
  const Array x = args["x"].AsArray();
  const Extents shape = (is_method ? Unpacked(args["shape"]) : args["shape"]).AsInts();
  const Tensor source = x.Read();
  const Tensor result = ReshapeInOrder(args, source, shape);
  if (result.node == source.node && !args["copy"].BoolOr(false)) return x.View(result.layout);
  if (!args["copy"].BoolOr(true)) args["copy"].Refuse(ErrorKind::kValue, "cannot be avoided");
  return result;
}

Object Ravel(const Arguments& args, bool copy) {
  const Array x = args["x"].AsArray();
  const Tensor flat = ReshapeInOrder(args, x.Read(), {x.layout.size()});
  if (!copy && flat.node == *x.cell && flat.layout.IsDense()) return x.View(flat.layout);
  return flat;
}

Object Transpose(const Arguments& args, bool is_method) {
  const Array x = args["x"].AsArray();
  const Argument given = is_method ? Unpacked(args["axes"]) : args["axes"];
  if (!given || (is_method && args["axes"].Items().empty())) return x.View(Transposed(x.layout));
  if (given.AsInts().size() != x.layout.shape.size()) {
    given.Refuse(ErrorKind::kValue, absl::StrCat("must list all ", x.layout.rank(), " axes"));
  }
  return x.View(x.layout.Permute(given.AsAxes(x.layout.rank())));
}

Object ReverseAxes(const Arguments& args) {
  const Array x = args["x"].AsArray();
  return x.View(Transposed(x.layout));
}

Object MatrixTranspose(const Arguments& args) {
  const Array x = args["x"].AsArray();
  const int rank = x.layout.rank();
  if (rank < 2) args["x"].Refuse(ErrorKind::kValue, "needs at least 2 axes");
  return x.View(Swapped(x.layout, rank - 2, rank - 1));
}

Object SwapAxes(const Arguments& args) {
  const Array x = args["x"].AsArray();
  const int rank = x.layout.rank();
  return x.View(Swapped(x.layout, args["axis1"].AsAxis(rank), args["axis2"].AsAxis(rank)));
}

Object MoveAxes(const Arguments& args) {
  const Array x = args["x"].AsArray();
  const int rank = x.layout.rank();
  const std::vector<int> from = args["source"].AsAxes(rank);
  const std::vector<int> to = args["destination"].AsAxes(rank);
  if (from.size() != to.size()) {
    args["destination"].Refuse(ErrorKind::kValue, "must have as many axes as the source");
  }
  std::vector<int> order(rank, -1);
  for (size_t i = 0; i < from.size(); ++i) order[to[i]] = from[i];
  for (int axis = 0; axis < rank; ++axis) {
    if (std::ranges::count(from, axis) == 0) *std::ranges::find(order, -1) = axis;
  }
  return x.View(x.layout.Permute(order));
}

Object ExpandDims(const Arguments& args) {
  const Array x = args["x"].AsArray();
  std::vector<int> axes = {0};
  if (args["axis"]) {
    const int64_t rank = x.layout.rank() + std::ssize(args["axis"].AsInts());
    axes = args["axis"].AsAxes(PaddedToRank(x.layout, rank).rank());
  }
  std::ranges::sort(axes);
  Layout layout = x.layout;
  for (const int axis : axes) layout = layout.InsertAxis(axis);
  CheckShape(layout.shape);
  return x.View(layout);
}

Object Squeeze(const Arguments& args) {
  const Array x = args["x"].AsArray();
  std::vector<int> axes = args["axis"].AsAxes(x.layout.rank());
  std::ranges::sort(axes, std::greater());
  Layout layout = x.layout;
  for (const int axis : axes) {
    if (layout.shape[axis] == 1) {
      layout = layout.RemoveAxis(axis);
    } else if (args["axis"]) {
      args["axis"].Refuse(ErrorKind::kValue,
                          absl::StrCat("has the extent ", layout.shape[axis], ", not 1"));
    }
  }
  return x.View(layout);
}

Object Flip(const Arguments& args) {
  const Array x = args["x"].AsArray();
  Tensor flipped = x.Read();
  for (const int axis : args["axis"].AsAxes(flipped.rank())) flipped = Reversed(flipped, axis);
  return x.View(flipped.layout);
}

Object AtLeast(const Arguments& args, int rank) {
  Sequence views;
  for (const Argument& item : args["arrays"].Items()) {
    const Array x = item.AsArray();
    views.items.emplace_back(x.View(PaddedToRank(x.layout, rank)));
  }
  if (views.items.size() == 1) return views.items[0];
  return views;
}

Array ReadOnly(Array view) {
  view.read_only = true;
  return view;
}

Array Broadcast(const Array& x, const Extents& shape) {
  return x.View(BroadcastTo(x.Read(), shape).layout);
}

Object CallBroadcastTo(const Arguments& args) {
  return ReadOnly(Broadcast(args["x"].AsArray(), args["shape"].AsShape()));
}

Object BroadcastArrays(const Arguments& args) {
  std::vector<Array> arrays;
  Extents shape;
  for (const Argument& item : args["arrays"].Items()) {
    arrays.push_back(item.AsArray());
    shape = BroadcastShapes(shape, arrays.back().layout.shape);
  }
  Sequence views;
  for (const Array& x : arrays) views.items.emplace_back(Broadcast(x, shape));
  return views;
}

Object CallBroadcastShapes(const Arguments& args) {
  Extents shape;
  for (const Argument& item : args["shapes"].Items())
    shape = BroadcastShapes(shape, item.AsShape());
  return TupleOfInts(shape);
}

// The diagonal becomes the last axis.
Layout DiagonalOf(Layout layout, int64_t offset, int rows, int columns) {
  offset = std::clamp(offset, -layout.shape[rows], layout.shape[columns]);
  const int64_t row = std::max<int64_t>(-offset, 0);
  const int64_t column = std::max<int64_t>(offset, 0);
  const int64_t count = std::min(layout.shape[rows] - row, layout.shape[columns] - column);
  layout = layout.Slice(rows, row, count).Slice(columns, column, count);
  const int64_t stride = layout.strides[rows] + layout.strides[columns];
  layout = layout.RemoveAxis(std::max(rows, columns)).RemoveAxis(std::min(rows, columns));
  layout.shape.push_back(count);
  layout.strides.push_back(stride);
  return layout;
}

Object Diagonal(const Arguments& args) {
  const Array x = args["x"].AsArray();
  if (x.layout.rank() < 2) args["x"].Refuse(ErrorKind::kValue, "needs at least 2 axes");
  const int rows = args["axis1"].AxisOr(0, x.layout.rank());
  const int columns = args["axis2"].AxisOr(1, x.layout.rank());
  if (rows == columns) args["axis2"].Refuse(ErrorKind::kValue, "must differ from axis1");
  return ReadOnly(x.View(DiagonalOf(x.layout, args["offset"].IntOr(0), rows, columns)));
}

Object Diag(const Arguments& args) {
  const Array x = args["x"].AsArray();
  const int64_t offset = std::clamp(args["k"].IntOr(0), -kMaxElements, kMaxElements);
  if (x.layout.rank() == 2) return ReadOnly(x.View(DiagonalOf(x.layout, offset, 0, 1)));
  if (x.layout.rank() != 1) args["x"].Refuse(ErrorKind::kValue, "must have 1 or 2 axes");
  const int64_t side = x.layout.size() + std::abs(offset);
  const Tensor zeros = args.graph.Whole(Full(args.graph, {side, side}, false, x.Read().dtype()));
  const Tensor diagonal = zeros.With(DiagonalOf(zeros.layout, offset, 0, 1));
  return Tensor{args.graph.Update(diagonal, x.Read()), zeros.layout};
}

Object Fill(const Arguments& args) {
  if (args["value"].AsTensor().rank() > 0)
    args["value"].Refuse(ErrorKind::kValue, "must be a scalar");
  Assign(args["x"].AsArray(), Ellipsis(), args["value"].object());
  return None();
}

constexpr Function kFunctions[] = {
    {"reshape", "x|a shape order? copy?", Bound<CallReshape, false>},
    {".reshape", "x *shape order? copy?", Bound<CallReshape, true>},
    {"ravel", "x|a order?", Bound<Ravel, false>},
    {".flatten", "x order?", Bound<Ravel, true>},
    {"permute_dims transpose", "x|a axes?", Bound<Transpose, false>},
    {".transpose", "x *axes", Bound<Transpose, true>},
    {"..T", "x", ReverseAxes},
    {"matrix_transpose linalg.matrix_transpose ..mT", "x", MatrixTranspose},
    {"swapaxes", "x|a axis1 axis2", SwapAxes},
    {"moveaxis", "x|a source destination", MoveAxes},
    {"expand_dims", "x|a axis?", ExpandDims},
    {"squeeze", "x|a axis?", Squeeze},
    {"flip", "x|m axis?", Flip},
    {"atleast_1d", "*arrays", Bound<AtLeast, 1>},
    {"atleast_2d", "*arrays", Bound<AtLeast, 2>},
    {"broadcast_to", "x|array shape", CallBroadcastTo},
    {"broadcast_arrays", "*arrays", BroadcastArrays},
    {"broadcast_shapes", "*shapes", CallBroadcastShapes},
    {"diagonal", "x|a offset? axis1? axis2?", Diagonal},
    {"diag", "x|v k?", Diag},
    {".fill", "x value", Fill},
};

}  // namespace

std::span<const Function> ManipulationFunctions() { return kFunctions; }

}  // namespace gpuferry::server
