#include "server/expr/functions/indexing.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

#include "server/expr/functions/idioms.h"
#include "server/expr/functions/reductions.h"
#include "server/expr/functions/selection.h"
#include "server/expr/functions/tables.h"
#include "server/expr/trace/conversion.h"
#include "server/expr/typing/promotion.h"

namespace gpuferry::server {
namespace {

Tensor IndicesOf(const Argument& argument) {
  const Tensor indices = argument.AsTensor();
  if (IsInexact(indices.dtype()) && (indices.size() > 0 || argument.object().As<Array>()))
    argument.Refuse(ErrorKind::kType,
                    absl::StrCat("expected integers, not ", NameOf(indices.dtype())));
  return Cast(indices, Dtype::kInt64);
}

// The argument "indices", brought into range if its "mode" says so.
Tensor IndicesInMode(const Arguments& args, int64_t extent) {
  const Tensor indices = IndicesOf(args["indices"]);
  const std::string_view mode = args["mode"].OneOf({"raise", "wrap", "clip"});
  return mode == "wrap"   ? indices % extent
         : mode == "clip" ? Clamp(indices, 0, extent - 1)
                          : indices;
}

// The index that pairs `indices` along one axis with every position along the others.
Sequence AlongAxis(const Extents& shape, const Tensor& indices, int axis) {
  if (IsInexact(indices.dtype()) || indices.dtype() == Dtype::kBool)
    Throw(ErrorKind::kIndex,
          absl::StrCat("the indices must be integers, not ", NameOf(indices.dtype())));
  if (indices.shape().size() != shape.size())
    Throw(ErrorKind::kValue, absl::StrCat("the indices have ", indices.rank(),
                                          " axes, but the array has ", shape.size()));
  Sequence index;
  for (int other = 0; other < indices.rank(); ++other) {
    Extents line(shape.size(), 1);
    line[other] = shape[other];
    index.items.emplace_back(Array::Viewing(other == axis ? indices : indices.graph().Iota(line)));
  }
  return index;
}

Array WrittenArray(const Argument& argument) {
  if (!argument.object().As<Array>())
    argument.Refuse(ErrorKind::kType, "expected an array, not " + Describe(argument.object()));
  return argument.AsArray();
}

// Repeats `values` until there are `count`.
Tensor Cycled(const Tensor& values, int64_t count) {
  if (values.size() == 1) return BroadcastTo(Reshape(values, {}), {count});
  return values.size() == count ? Flatten(values)
                                : Lookup(values, values.graph().Iota({count}) % values.size());
}

Sequence Unraveled(Tensor positions, const Extents& shape) {
  Sequence coordinates = {std::vector<Object>(shape.size())};
  for (size_t axis = shape.size(); axis-- > 0;) {
    coordinates.items[axis] = ToObject(axis == 0 ? positions : positions % shape[axis]);
    if (axis > 0) positions = Apply("//", {positions, shape[axis]});
  }
  return coordinates;
}

Object CallTake(const Arguments& args) {
  const auto [x, axis] = LanesOf(args);
  return Take(x, IndicesInMode(args, x.shape()[axis]), axis);
}

Object CallTakeAlongAxis(const Arguments& args) {
  const Tensor x =
      args.Has("axis") && !args["axis"] ? Flatten(args["x"].AsTensor()) : args["x"].AsTensor();
  return TakeAlongAxis(x, args["indices"].AsTensor(), args["axis"].AxisOr(-1, x.rank()));
}

Object PutAlongAxis(const Arguments& args) {
  const Array x = WrittenArray(args["x"]);
  const Array target = args["axis"] ? x : Array::Of(Flatten(x.Read()));
  const int axis = args["axis"].AxisOr(0, target.layout.rank());
  Assign(target, AlongAxis(target.layout.shape, args["indices"].AsTensor(), axis),
         args["values"].object());
  if (!args["axis"]) Overwrite(x, Reshape(target.Read(), x.layout.shape));
  return None();
}

Object Put(const Arguments& args) {
  const Array x = WrittenArray(args["x"]);
  const Tensor positions =
      CheckedIndices(Flatten(IndicesInMode(args, x.layout.size())), x.layout.size(), 0);
  const Tensor values = args["values"].AsTensor(x.Read().dtype());
  if (values.size() > 0) Selection::Flat(x, positions).Write(Cycled(values, positions.size()));
  return None();
}

Object PutMask(const Arguments& args) {
  const Array x = WrittenArray(args["x"]);
  const Tensor mask = Reshape(args["mask"].AsTensor(), x.layout.shape);
  const Tensor values = args["values"].AsTensor(x.Read().dtype());
  if (values.size() > 0)
    Overwrite(x, Where(mask, Reshape(Cycled(values, mask.size()), mask.shape()), x.Read()));
  return None();
}

Object CopyTo(const Arguments& args) {
  const Array x = WrittenArray(args["dst"]);
  const Term source = ToTerm(args.graph, args["src"].object());
  const Tensor value = args["src"].AsTensor(std::holds_alternative<Value>(source)
                                                ? std::optional(Promoted({x.Read(), source}))
                                                : std::nullopt);
  const Array copy = Array::Of(x.Read());
  const bool unsafe = args["casting"].OneOf({"same_kind", "unsafe"}) == "unsafe";
  unsafe ? Overwrite(copy, value) : WriteResult(copy, Trimmed(value, x.layout.rank()));
  Overwrite(x,
            args["where"] ? Where(args["where"].AsTensor(), copy.Read(), x.Read()) : copy.Read());
  return None();
}

Object AddAt(const Arguments& args) {
  const Array x = WrittenArray(args["x"]);
  const Dtype dtype = x.Read().dtype();
  const Dtype own = args["values"].AsTensor().dtype();
  if (IsInexact(own) && !CastsWithinKind(own, dtype))
    args["values"].Refuse(ErrorKind::kType,
                          absl::StrCat("cannot cast ", NameOf(own), " to ", NameOf(dtype)));
  Selection(x, args["indices"].object()).Accumulate(Cast(args["values"].AsTensor(), dtype));
  return None();
}

Object Nonzero(const Arguments& args) {
  const Tensor x = args["x"].AsTensor();
  if (x.rank() == 0) args["x"].Refuse(ErrorKind::kValue, "it has no axes; use atleast_1d");
  return Unraveled(FlatNonzero(x), x.shape());
}

Object Argwhere(const Arguments& args) {
  const Tensor x = args["x"].AsTensor();
  const Tensor positions = InsertAxis(FlatNonzero(x), 1);
  std::vector<Tensor> columns;
  for (const Object& column : Unraveled(positions, x.shape()).items)
    columns.push_back(column.As<Array>()->Read());
  return columns.empty() ? Narrow(positions, 1, 0, 0) : args.graph.Concat(columns, 1);
}

Object Compress(const Arguments& args) {
  const Tensor condition = args["condition"].AsTensor();
  if (condition.rank() != 1) args["condition"].Refuse(ErrorKind::kValue, "it must have one axis");
  const auto [x, axis] = LanesOf(args);
  return Take(x, FlatNonzero(condition), axis);
}

Object Extract(const Arguments& args) {
  return Take(Flatten(args["x"].AsTensor()), FlatNonzero(args["condition"].AsTensor()), 0);
}

Object UnravelIndex(const Arguments& args) {
  const Tensor indices = IndicesOf(args["indices"]);
  const Extents shape = args["shape"].AsShape();
  const absl::Status error =
      MakeError(ErrorKind::kValue, "an index is out of bounds for the shape " + Format(shape));
  return Unraveled(
      args.graph.Require(Less(Cast(indices, Dtype::kUint64), CountOf(shape)), indices, error),
      shape);
}

Object OpenMesh(const Arguments& args) {
  const std::vector<Argument> lines = args["lines"].Items();
  CheckShape(Extents(lines.size(), 1));
  Sequence mesh;
  for (const Argument& argument : lines) {
    Tensor line = argument.AsTensor();
    if (line.rank() != 1) argument.Refuse(ErrorKind::kValue, "each must have one axis");
    line = line.dtype() == Dtype::kBool ? FlatNonzero(line)
           : line.size() == 0           ? Cast(line, Dtype::kInt64)
                                        : line;
    Extents shape(lines.size(), 1);
    shape[mesh.items.size()] = line.size();
    mesh.items.emplace_back(Reshape(line, shape));
  }
  return mesh;
}

constexpr Function kFunctions[] = {
    {"take", "x|a indices axis? mode?", CallTake},
    {"take_along_axis", "x|arr indices axis?", CallTakeAlongAxis},
    {"put_along_axis", "x|arr indices values axis", PutAlongAxis},
    {"put", "x|a indices|ind values|v mode?", Put},
    {"putmask", "x|a mask values", PutMask},
    {"copyto", "dst src casting? where?", CopyTo},
    {"add.at", "x indices values", AddAt},
    {"nonzero where", "x|a", Nonzero},
    {"flatnonzero", "x|a",
     [](const Arguments& args) -> Object { return FlatNonzero(args["x"].AsTensor()); }},
    {"argwhere", "x|a", Argwhere},
    {"compress", "condition x|a axis?", Compress},
    {".compress", "x condition axis?", Compress},
    {"extract", "condition x|arr", Extract},
    {"unravel_index", "indices shape", UnravelIndex},
    {"ix_", "*lines", OpenMesh},
};

}  // namespace

std::span<const Function> IndexingFunctions() { return kFunctions; }

Layout Sliced(const Layout& layout, int axis, const Slice& slice) {
  const int64_t extent = layout.shape[axis];
  const int64_t step = slice.step.value_or(1);
  if (step == 0) Throw(ErrorKind::kValue, "the step of a slice cannot be zero");
  const int64_t least = step > 0 ? 0 : -1;
  const int64_t most = least + extent;
  const auto bound = [&](std::optional<int64_t> given, int64_t otherwise) {
    return given ? std::clamp(*given < 0 ? *given + extent : *given, least, most) : otherwise;
  };
  const int64_t start = bound(slice.start, step > 0 ? least : most);
  const int64_t stop = bound(slice.stop, step > 0 ? most : least);
  const int64_t length = step > 0 ? stop - start : start - stop;
  return layout.Slice(axis, start, length > 0 ? (length - 1) / std::abs(step) + 1 : 0, step);
}

Array Index(const Array& x, const Object& index) { return Selection(x, index).Read(); }

void Assign(const Array& x, const Object& index, const Object& value) {
  CheckWritable(x);
  Selection selection(x, index);
  const Tensor values = ToArray(*(*x.cell)->graph, value, x.dtype()).Read();
  if (selection.IsElement() && values.rank() > 0)
    Throw(ErrorKind::kValue, "one element cannot take values of shape " + Format(values.shape()));
  selection.Write(values);
}

void CheckWritable(const Array& x) {
  if (x.read_only || x.layout.Repeats())
    Throw(ErrorKind::kValue, "this array is read-only; write to a copy");
}

Tensor Trimmed(Tensor value, int rank) {
  while (value.rank() > rank && value.shape()[0] == 1) value = Select(value, 0, 0);
  return value;
}

void Overwrite(const Array& x, const Tensor& value) {
  CheckWritable(x);
  const Tensor target = x.Read();
  const Tensor values =
      BroadcastTo(Trimmed(Cast(value, target.dtype()), target.rank()), target.shape());
  x.Replace(target.IsWhole() ? value.graph().Snapshot(values).node
                             : value.graph().Update(target, values));
}

void WriteResult(const Array& x, const Tensor& result) {
  if (const Dtype dtype = x.dtype(); !CastsWithinKind(result.dtype(), dtype)) {
    Throw(ErrorKind::kType,
          absl::StrCat("a result of ", NameOf(result.dtype()), " cannot be written to an array of ",
                       NameOf(dtype), "; cast it first"));
  }
  Overwrite(x, BroadcastTo(result, x.layout.shape));
}

std::optional<MaskedView> AsMaskedView(const Array& x, const Object& index) {
  return Selection(x, index).AsMaskedView();
}

Tensor Take(const Tensor& x, const Tensor& indices, int axis) {
  Sequence index = {std::vector<Object>(axis, Slice())};
  index.items.emplace_back(Array::Viewing(Cast(indices, Dtype::kInt64)));
  return Index(Array::Viewing(x), index).Read();
}

Tensor TakeAlongAxis(const Tensor& x, const Tensor& indices, int axis) {
  return Index(Array::Viewing(x), AlongAxis(x.shape(), indices, axis)).Read();
}

Tensor FlatNonzero(const Tensor& x) {
  Graph& graph = x.graph();
  if (x.size() == 0) return graph.Iota({0});
  const Tensor kept = Flatten(Cast(x, Dtype::kBool));
  if (x.node->kind == Node::kConstant)
    return graph.Iota({ToNumber(WholeOf(x.node))->As(Dtype::kBool)->bits[0] != 0 ? x.size() : 0});
  const Tensor running = Cumsum(kept, 0, Dtype::kInt64);
  const int64_t count = graph.ReadIntegers(Select(running, 0, x.size() - 1))[0];
  Tensor blank = graph.Whole(Full(graph, {count}, 0, Dtype::kInt64));
  if (count == 0) return blank;
  return {graph.Scatter(LoopOutput::kScatter, blank.node, Where(kept, running - 1, -1),
                        graph.Iota({x.size()})),
          blank.layout};
}

}  // namespace gpuferry::server
