// New arrays are formulas of a constant or of a position, so they take no memory until they must.

#include "server/expr/functions/arrays/creation.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "server/expr/functions/idioms.h"
#include "server/expr/functions/tables.h"

namespace gpuferry::server {
namespace {

// Every array is stored in C order, which only a view can tell.
void CheckOrder(const Arguments& args) { args["order"].OneOf({"C", "F", "A", "K"}); }

Dtype DtypeOr(const Arguments& args, Dtype otherwise) {
  return args["dtype"].MaybeDtype().value_or(otherwise);
}

Array Converted(const Arguments& args, bool always_copy) {
  CheckOrder(args);
  Array result = args["obj"].AsArray(args["dtype"].MaybeDtype());
  if (args["copy"].BoolOr(always_copy)) return Array::Of(result.Read());
  const auto* given = args["obj"].object().As<Array>();
  if (!args["copy"].BoolOr(true) && (given == nullptr || given->cell != result.cell)) {
    args["copy"].Refuse(ErrorKind::kValue, "cannot be avoided");
  }
  return result;
}

Object NewArray(const Arguments& args) {
  const Array result = Converted(args, !args.Has("copy"));
  return result.View(PaddedToRank(result.layout, args["ndmin"].IntOr(0)));
}

Object Copy(const Arguments& args) {
  CheckOrder(args);
  return args["x"].AsTensor();
}

Object Contiguous(const Arguments& args) {
  const Array x = args["x"].AsArray(args["dtype"].MaybeDtype());
  const Array dense = x.layout.IsDense() && !x.part ? x : Array::Of(x.Read());
  return dense.View(PaddedToRank(dense.layout, 1));
}

Tensor Uniform(const Arguments& args, bool value) {
  CheckOrder(args);
  return Full(args.graph, args["shape"].AsShape(), value, DtypeOr(args, Dtype::kFloat64));
}

Object CallFull(const Arguments& args) {
  CheckOrder(args);
  return BroadcastTo(args["fill_value"].AsTensor(args["dtype"].MaybeDtype()),
                     args["shape"].AsShape());
}

TensorSpec SpecLike(const Arguments& args) {
  CheckOrder(args);
  const Tensor x = args["x"].AsTensor();
  return {DtypeOr(args, x.dtype()), args["shape"] ? args["shape"].AsShape() : x.shape()};
}

Tensor UniformLike(const Arguments& args, bool value) {
  const auto [dtype, shape] = SpecLike(args);
  return Full(args.graph, shape, value, dtype);
}

Object FullLike(const Arguments& args) {
  const auto [dtype, shape] = SpecLike(args);
  return BroadcastTo(args["fill_value"].AsTensor(dtype), shape);
}

// As NumPy does, it rounds the first two elements to the dtype, and continues their difference.
Tensor Progression(const Tensor& positions, long double first, long double second, Dtype dtype) {
  if (IsInexact(dtype)) {
    const Dtype part = PartType(dtype);
    const double start = Number::Rounded(part, static_cast<double>(first)).AsDouble();
    const double next = Number::Rounded(part, static_cast<double>(second)).AsDouble();
    const Tensor later = Cast(positions, RegisterType(part)) * (next - start) + start;
    return Cast(std::isfinite(next - start) ? later : Where(Equal(positions, 0), start, later),
                dtype);
  }
  const auto whole = [&](long double number) {
    const Integer value(static_cast<Integer::Exact>(std::clamp(number, -0x1p100L, 0x1p100L)));
    if (dtype != Dtype::kBool && !value.Fits(dtype)) {
      Throw(ErrorKind::kOverflow, value.ToString() + " does not fit " + NameOf(dtype));
    }
    return value.low_bits();
  };
  const uint64_t start = positions.size() > 0 ? whole(first) : 0;
  const uint64_t step = positions.size() > 1 ? whole(second) - start : 1;
  const Tensor steps = step == 1 ? positions : positions * static_cast<int64_t>(step);
  return Cast(start == 0 ? steps : steps + static_cast<int64_t>(start), dtype);
}

Object Arange(const Arguments& args) {
  if (!args["start"] && !args["stop"]) args["stop"].Refuse(ErrorKind::kType, "is missing");
  const Dtype common =
      Promoted({TermOr(args["start"], 0), TermOr(args["stop"], 0), TermOr(args["step"], 1)});
  const long double start = args["start"] && args["stop"] ? AsExactNumber(args["start"]) : 0;
  const long double stop = AsExactNumber(args[args["stop"] ? "stop" : "start"]);
  const long double step = args["step"] ? AsExactNumber(args["step"]) : 1;
  if (step == 0) args["step"].Refuse(ErrorKind::kValue, "must not be 0");

  const bool inexact = IsInexact(common);
  const auto rounded = [&](long double x) { return inexact ? static_cast<double>(x) : x; };
  const long double span = rounded(stop - start);
  long double count = std::ceil(rounded(span / step));
  if (count == 0 && span != 0 && !std::signbit(count)) count = 1;  // The quotient underflowed.
  if (!(count <= kMaxElements)) {
    Throw(ErrorKind::kValue, "arange needs a length that is a number, and at most 2**42");
  }
  const Dtype dtype = DtypeOr(args, inexact ? Dtype::kFloat64 : Dtype::kInt64);
  if (dtype == Dtype::kBool && count > 2)
    args["dtype"].Refuse(ErrorKind::kType, "has only 2 values");
  const Tensor positions = args.graph.Iota({static_cast<int64_t>(std::max(count, 0.0L))});
  return Progression(positions, start, rounded(start + step), dtype);
}

Tensor StepOf(const Tensor& start, const Tensor& stop, int64_t count, bool endpoint) {
  const int64_t steps = endpoint ? count - 1 : count;
  return (stop - start) /
         (steps > 0 ? static_cast<double>(steps) : std::numeric_limits<double>::quiet_NaN());
}

// The arguments that linspace and logspace share.
struct Spacing {
  explicit Spacing(const Arguments& args)
      : count(args["num"].IntOr(50)), endpoint(args["endpoint"].BoolOr(true)) {
    if (count < 0) args["num"].Refuse(ErrorKind::kValue, "must not be negative");
    const Term from = AsTerm(args["start"]);
    const Term to = AsTerm(args["stop"]);
    start = ToTensor(args.graph, from, Promoted({from, to, 1.0}));
    stop = ToTensor(args.graph, to, start.dtype());
  }

  Tensor start;
  Tensor stop;
  int64_t count;
  bool endpoint;
};

Tensor AlongAxis(const Arguments& args, const Tensor& samples) {
  return MoveAxis(samples, 0, args["axis"].AxisOr(0, samples.rank()));
}

Object CallLinspace(const Arguments& args) {
  const auto [start, stop, count, endpoint] = Spacing(args);
  Tensor samples = AlongAxis(args, Linspace(start, stop, count, endpoint));
  const Dtype dtype = DtypeOr(args, samples.dtype());
  if (!IsInexact(dtype) && dtype != Dtype::kBool) samples = Apply("floor", {samples});
  samples = Cast(samples, dtype);
  if (!args["retstep"].BoolOr(false)) return samples;
  return Sequence{{samples, StepOf(start, stop, count, endpoint)}};
}

Object Logspace(const Arguments& args) {
  const auto [start, stop, count, endpoint] = Spacing(args);
  const Term base = TermOr(args["base"], 10.0);
  const auto* bases = std::get_if<Tensor>(&base);
  const Tensor first =
      bases != nullptr ? BroadcastTo(start, BroadcastShapes(start.shape(), bases->shape())) : start;
  const Tensor powers = Apply("**", {base, Linspace(first, stop, count, endpoint)});
  return Cast(AlongAxis(args, powers), DtypeOr(args, powers.dtype()));
}

// For each element of a matrix, how far it lies above the main diagonal.
Tensor Offsets(Graph& graph, int64_t rows, int64_t columns) {
  CheckShape({rows, columns});
  return graph.Iota({columns}) - graph.Iota({rows, 1});
}

Tensor Diagonals(const Arguments& args, bool lower_too) {
  const int64_t rows = args["n_rows"].AsInt();
  const Tensor offsets = Offsets(args.graph, rows, args["n_cols"].IntOr(rows));
  return Cast(Apply(lower_too ? "<=" : "==", {offsets, args["k"].IntOr(0)}),
              DtypeOr(args, Dtype::kFloat64));
}

Object Identity(const Arguments& args) {
  const int64_t side = args["n"].AsInt();
  return Cast(Equal(Offsets(args.graph, side, side), 0), DtypeOr(args, Dtype::kFloat64));
}

Tensor Triangle(const Arguments& args, bool lower) {
  const Tensor x = args["x"].AsTensor();
  if (x.rank() == 0) args["x"].Refuse(ErrorKind::kType, "needs at least one axis");
  const Tensor offsets =
      Offsets(args.graph, x.shape()[std::max(x.rank() - 2, 0)], x.shape().back());
  return Where(Apply(lower ? "<=" : ">=", {offsets, args["k"].IntOr(0)}), x, false);
}

Object Meshgrid(const Arguments& args) {
  std::vector<Array> vectors;
  for (const Argument& item : args["arrays"].Items()) vectors.push_back(item.AsArray());
  const int rank = PaddedToRank({}, std::ssize(vectors)).rank();
  std::vector<int> axes = AllAxes(rank);
  if (args["indexing"].OneOf({"xy", "ij"}) == "xy" && rank > 1) std::swap(axes[0], axes[1]);
  Extents shape(rank);
  for (int i = 0; i < rank; ++i) shape[axes[i]] = vectors[i].layout.size();

  Sequence grids;
  for (int i = 0; i < rank; ++i) {
    Extents line(rank, 1);
    line[axes[i]] = shape[axes[i]];
    Tensor grid = Reshape(vectors[i].Read(), line);
    if (!args["sparse"].BoolOr(false)) grid = BroadcastTo(grid, shape);
    const bool is_view = !args["copy"].BoolOr(true) && grid.node == *vectors[i].cell;
    grids.items.emplace_back(is_view ? vectors[i].View(grid.layout) : Array::Of(grid));
  }
  return grids;
}

constexpr char kOfShape[] = "shape dtype? order?";
constexpr char kOfLike[] = "x|a|prototype dtype? order? shape?";
constexpr char kOfMatrix[] = "n_rows|N n_cols|M? k? dtype?";

constexpr Function kFunctions[] = {
    {"asarray", "obj|a dtype? order? copy?", Bound<Converted, false>},
    {"array", "obj|object dtype? copy? order? ndmin?", NewArray},
    {"ascontiguousarray", "x|a dtype?", Contiguous},
    {"copy", "x|a order?", Copy},
    {"zeros", kOfShape, Bound<Uniform, false>},
    {"empty", kOfShape, Bound<Uniform, false>},
    {"ones", kOfShape, Bound<Uniform, true>},
    {"full", "shape fill_value dtype? order?", CallFull},
    {"zeros_like", kOfLike, Bound<UniformLike, false>},
    {"empty_like", kOfLike, Bound<UniformLike, false>},
    {"ones_like", kOfLike, Bound<UniformLike, true>},
    {"full_like", "x|a fill_value dtype? order? shape?", FullLike},
    {"arange", "start? stop? step? dtype?", Arange},
    {"linspace", "start stop num? endpoint? retstep? dtype? axis?", CallLinspace},
    {"logspace", "start stop num? endpoint? base? dtype? axis?", Logspace},
    {"eye", kOfMatrix, Bound<Diagonals, false>},
    {"tri", kOfMatrix, Bound<Diagonals, true>},
    {"identity", "n dtype?", Identity},
    {"tril", "x|m k?", Bound<Triangle, true>},
    {"triu", "x|m k?", Bound<Triangle, false>},
    {"meshgrid", "*arrays copy? sparse? indexing?", Meshgrid},
};

}  // namespace

Tensor Linspace(const Tensor& start, const Tensor& stop, int64_t count, bool endpoint) {
  Extents column(std::max(start.rank(), stop.rank()) + 1, 1);
  column[0] = count;
  const Tensor positions = start.graph().Iota(column);
  const Tensor step = count > 1 ? StepOf(start, stop, count, endpoint) : stop - start;
  Tensor samples = Cast(positions, start.dtype()) * step + start;
  return endpoint && count > 1 ? Where(Equal(positions, count - 1), stop, samples) : samples;
}

std::span<const Function> CreationFunctions() { return kFunctions; }

}  // namespace gpuferry::server
