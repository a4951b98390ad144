#include "server/expr/functions/ordering/searching.h"

#include <cmath>

#include "server/expr/functions/idioms.h"
#include "server/expr/functions/indexing.h"
#include "server/expr/functions/ordering/sorting.h"
#include "server/expr/functions/tables.h"

namespace gpuferry::server {
namespace {

Tensor AsVector(const Argument& argument) {
  Tensor x = argument.AsTensor();
  if (x.rank() != 1) argument.Refuse(ErrorKind::kValue, "must have one axis");
  return x;
}

Tensor CheckReal(const Argument& argument, Tensor x) {
  if (IsComplex(x.dtype())) argument.Refuse(ErrorKind::kType, "must be real");
  return x;
}

Object CallSearchsorted(const Arguments& args) {
  Tensor sorted = AsVector(args["x1"]);
  if (args["sorter"]) {
    const Tensor order = AsVector(args["sorter"]);
    if (order.size() != sorted.size()) {
      args["sorter"].Refuse(ErrorKind::kValue, "must be as long as the array");
    }
    sorted = Take(sorted, order, 0);
  }
  const Side side = args["side"].OneOf({"left", "right"}) == "left" ? Side::kLeft : Side::kRight;
  return Searchsorted(sorted, args["x2"].AsTensor(), side);
}

Object Digitize(const Arguments& args) {
  const Tensor x = CheckReal(args["x"], args["x"].AsTensor());
  const Tensor bins = CheckReal(args["bins"], AsVector(args["bins"]));
  const Side side = args["right"].BoolOr(false) ? Side::kLeft : Side::kRight;
  const int64_t count = bins.size();
  if (count < 2) return Searchsorted(bins, x, side);
  const Tensor descends = Less(Select(bins, 0, count - 1), Select(bins, 0, 0));
  const Tensor edges = Where(descends, Reversed(bins, 0), bins);
  const Tensor ascends = ~Less(Narrow(edges, 0, 1, count - 1), Narrow(edges, 0, 0, count - 1));
  const Tensor found =
      Searchsorted(RequireAll(ascends, edges, "the bins must ascend or descend"), x, side);
  return Where(descends, count - found, found);
}

// The line through the two points around each `x`, continued past the ends.
Tensor Interpolate(const Tensor& x, const Tensor& xs, const Tensor& ys) {
  if (xs.size() == 1) return BroadcastTo(Select(ys, 0, 0), x.shape());
  const Tensor before = Clamp(Searchsorted(xs, x, Side::kRight) - 1, 0, xs.size() - 2);
  const Tensor after = before + 1;
  const Tensor x0 = Lookup(xs, before);
  const Tensor x1 = Lookup(xs, after);
  const Tensor y0 = Lookup(ys, before);
  const Tensor y1 = Lookup(ys, after);
  const Tensor slope = (y1 - y0) / (x1 - x0);
  // An infinite point gives NaN from one side only, or from both if its neighbour equals it.
  Tensor y = slope * (x - x0) + y0;
  y = Where(IsNan(y), slope * (x - x1) + y1, y);
  y = Where(IsNan(y) & Equal(y0, y1) & Equal(x, x), y0, y);
  return Where(Equal(x, x1), y1, Where(Equal(x, x0), y0, y));
}

Object Interp(const Arguments& args) {
  Tensor x = Cast(CheckReal(args["x"], args["x"].AsTensor()), Dtype::kFloat64);
  Tensor xs = Cast(CheckReal(args["xp"], AsVector(args["xp"])), Dtype::kFloat64);
  Tensor ys = AsVector(args["fp"]);
  ys = Cast(ys, DoubleDtype(ys.dtype()));
  if (xs.size() == 0) args["xp"].Refuse(ErrorKind::kValue, "must not be empty");
  if (xs.size() != ys.size()) args["fp"].Refuse(ErrorKind::kValue, "must be as long as xp");
  const int64_t last = xs.size() - 1;
  if (args["period"]) {
    const double period = std::abs(args["period"].AsDouble());
    if (period == 0) args["period"].Refuse(ErrorKind::kValue, "must not be 0");
    const Tensor around = args.graph.Iota({last + 3}) - 1;
    const Tensor order = Lookup(Argsort(xs % period, 0), around % (last + 1));
    const Tensor turns = Apply("//", {around, last + 1});
    return Interpolate(x % period, Lookup(xs % period, order) + turns * period, Lookup(ys, order));
  }
  const Tensor left = args["left"] ? args["left"].AsTensor(ys.dtype()) : Select(ys, 0, 0);
  const Tensor right = args["right"] ? args["right"].AsTensor(ys.dtype()) : Select(ys, 0, last);
  return Where(Less(x, Select(xs, 0, 0)), left,
               Where(Less(Select(xs, 0, last), x), right, Interpolate(x, xs, ys)));
}

constexpr Function kFunctions[] = {
    {"searchsorted", "x1|a x2|v side? sorter?", CallSearchsorted},
    {"digitize", "x bins right?", Digitize},
    {"interp", "x xp fp left? right? period?", Interp},
};

}  // namespace

// Every value takes the same steps, so the search is straight-line code.
Tensor Searchsorted(const Tensor& sorted, const Tensor& values, Side side) {
  Tensor found = Full(sorted.graph(), values.shape(), 0, Dtype::kInt64);
  if (sorted.size() == 0) return found;
  const Dtype dtype = Promoted({sorted, values});
  const Tensor table = sorted.graph().Whole(sorted);
  const Tensor sought = Cast(values, dtype);
  const auto is_passed = [&](const Tensor& positions) {
    const Tensor element = Cast(Lookup(table, positions), dtype);
    return side == Side::kLeft ? SortsBefore(element, sought) : ~SortsBefore(sought, element);
  };
  for (int64_t length = sorted.size(); length > 1; length -= length / 2) {
    const Tensor middle = found + length / 2;
    found = Where(is_passed(middle), middle, found);
  }
  return found + is_passed(found);
}

std::span<const Function> SearchingFunctions() { return kFunctions; }

}  // namespace gpuferry::server
