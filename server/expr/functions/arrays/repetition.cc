// The manipulations that copy an array's elements to new places.

#include <algorithm>
#include <array>

#include "server/expr/functions/arrays/joining.h"
#include "server/expr/functions/idioms.h"
#include "server/expr/functions/indexing.h"
#include "server/expr/functions/ordering/searching.h"
#include "server/expr/functions/reductions.h"
#include "server/expr/functions/tables.h"

namespace gpuferry::server {
namespace {

int64_t Modulo(int64_t a, int64_t b) { return (a % b + b) % b; }

Object Roll(const Arguments& args) {
  const Tensor given = args["x"].AsTensor();
  Tensor x = args["axis"] ? given : Flatten(given);
  const Extents shifts = args["shift"].AsInts();
  const Extents axes = args["axis"] ? args["axis"].AsInts() : Extents{0};
  if (shifts.size() != axes.size() && shifts.size() != 1 && axes.size() != 1) {
    args["shift"].Refuse(ErrorKind::kValue, "must be one number, or one for each axis");
  }
  Extents totals(x.rank(), 0);
  for (size_t i = 0; i < (axes.size() == 1 ? shifts.size() : axes.size()); ++i) {
    const Object named = IntObject(axes[i % axes.size()]);
    const int axis = Argument(args.graph, named, "roll", "axis").AsAxis(x.rank());
    const int64_t length = std::max<int64_t>(x.shape()[axis], 1);
    totals[axis] = (totals[axis] + Modulo(shifts[i % shifts.size()], length)) % length;
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t kept = x.shape()[axis] - totals[axis];
    x = Concatenate(std::array{Narrow(x, axis, kept, totals[axis]), Narrow(x, axis, 0, kept)},
                    axis);
  }
  return Reshape(x, given.shape());
}

// Repeats each element along `axis`, or else the whole axis.
Tensor Repeated(const Tensor& x, int axis, int64_t times, bool each) {
  if (times == 1) return x;
  const int added = each ? axis + 1 : axis;
  const Tensor once = InsertAxis(x, added);
  Extents copies = once.shape();
  copies[added] = times;
  CheckShape(copies);
  Extents shape = x.shape();
  shape[axis] *= times;
  return Reshape(BroadcastTo(once, copies), shape);
}

Object Tile(const Arguments& args) {
  const Extents times = args["repetitions"].AsInts();
  Tensor x = args["x"].AsTensor();
  x = x.With(PaddedToRank(x.layout, std::ssize(times)));
  int axis = x.rank() - static_cast<int>(times.size());
  for (const int64_t count : times) x = Repeated(x, axis++, count, false);
  return x;
}

Object Repeat(const Arguments& args) {
  const auto [x, axis] = LanesOf(args);
  const Argument repeats = args["repeats"];
  if (repeats.object().As<Value>() != nullptr) return Repeated(x, axis, repeats.AsInt(), true);
  const Tensor given = repeats.AsTensor();
  if (IsInexact(given.dtype()) && given.size() > 0) {
    repeats.Refuse(ErrorKind::kType, "must be of integers");
  }
  const Tensor counts = BroadcastTo(Cast(given, Dtype::kInt64), {x.shape()[axis]});
  if (counts.size() == 0) return x;
  // In floating point, the total cannot wrap around.
  const Tensor total = Sum(counts, std::array{0}, true, Dtype::kFloat64);
  const Tensor checked = Where(Any(Less(counts, 0), std::array{0}), -1, total);
  const int64_t length = args.graph.ReadIntegers(Cast(checked, Dtype::kInt64))[0];
  if (length < 0) repeats.Refuse(ErrorKind::kValue, "must have no negative element");
  return Take(x, Searchsorted(Cumsum(counts, 0), args.graph.Iota({length}), Side::kRight), axis);
}

// A number for both ends of each axis, broadcast from what NumPy takes.
std::vector<std::array<Argument, 2>> PairsOf(const Argument& given, int rank) {
  const Extents shape = given.AsTensor().shape();
  if (!Layout::Dense(shape).Broadcast({rank, 2}) && CountOf(shape) != 1) {
    given.Refuse(ErrorKind::kValue, "must be a number, a pair, or a pair for each axis");
  }
  const std::vector<Argument> rows = shape.size() < 2 ? std::vector{given} : given.Items();
  std::vector<std::array<Argument, 2>> pairs;
  for (int axis = 0; axis < rank; ++axis) {
    const Argument& row = rows[axis % rows.size()];
    const std::vector<Argument> ends = shape.empty() ? std::vector{row} : row.Items();
    pairs.push_back({ends.front(), ends.back()});
  }
  return pairs;
}

// The position in an axis of `length` from which each of `positions` gets its element.
Tensor Folded(const Tensor& positions, int64_t length, std::string_view mode) {
  if (mode == "edge" || length == 1) return Clamp(positions, 0, length - 1);
  if (mode == "wrap") return positions % length;
  const int64_t period = mode == "reflect" ? 2 * length - 2 : 2 * length;
  const Tensor phase = positions % period;
  return Where(Less(phase, length), phase, (mode == "reflect" ? period : period - 1) - phase);
}

Object Pad(const Arguments& args) {
  Tensor x = args["x"].AsTensor();
  const std::string_view mode =
      args["mode"].OneOf({"constant", "edge", "reflect", "symmetric", "wrap"});
  const Argument constants = args["constant_values"];
  if (constants && mode != "constant")
    constants.Refuse(ErrorKind::kValue, "needs the mode 'constant'");
  const auto widths = PairsOf(args["pad_width"], x.rank());
  const auto fillers = constants ? PairsOf(constants, x.rank()) : decltype(widths)();
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Extents width = {widths[axis][0].AsInt(), widths[axis][1].AsInt()};
    if (std::ranges::min(width) < 0 || std::ranges::max(width) > kMaxElements) {
      args["pad_width"].Refuse(ErrorKind::kValue, "must be from 0 to 2**42");
    }
    if (width[0] + width[1] == 0) continue;
    const int64_t length = x.shape()[axis];
    const auto border = [&](int end) {
      Extents shape = x.shape();
      shape[axis] = width[end];
      CheckShape(shape);
      if (!constants) return Full(args.graph, shape, false, x.dtype());
      return BroadcastTo(fillers[axis][end].AsTensor(x.dtype()), shape);
    };
    if (mode == "constant") {
      x = Concatenate(std::array{border(0), x, border(1)}, axis);
    } else if (length == 0) {
      args["mode"].Refuse(ErrorKind::kValue, "must be 'constant' to extend an empty axis");
    } else {
      const Tensor positions = args.graph.Iota({width[0] + length + width[1]}) - width[0];
      x = Take(x, Folded(positions, length, mode), axis);
    }
  }
  return x;
}

constexpr Function kFunctions[] = {
    {"roll", "x|a shift axis?", Roll},
    {"tile", "x|A repetitions|reps", Tile},
    {"repeat", "x|a repeats axis?", Repeat},
    {"pad", "x|array pad_width mode? constant_values?", Pad},
};

}  // namespace

std::span<const Function> RepetitionFunctions() { return kFunctions; }

}  // namespace gpuferry::server
