// The backends sort unsigned integers only. Each dtype maps to keys that have its order.

#include "server/expr/functions/ordering/sorting.h"

#include <array>
#include <limits>

#include "server/expr/functions/idioms.h"
#include "server/expr/functions/indexing.h"
#include "server/expr/functions/tables.h"

namespace gpuferry::server {
namespace {

Dtype KeyDtype(Dtype dtype) { return SizeOf(dtype) == 8 ? Dtype::kUint64 : Dtype::kUint32; }
Term SignBit(Dtype key) { return Value::Of(Integer(Integer::Exact{1} << (8 * SizeOf(key) - 1))); }
Term LastKey(Dtype key) { return Value::Of(Integer::Most(key)); }

Tensor ToKeys(const Tensor& x, bool descending) {
  const Dtype type = KeyDtype(x.dtype());
  if (!IsFloat(x.dtype())) {
    const Tensor keys =
        Traits(x.dtype()).kind == 'i' ? Cast(x, type) ^ SignBit(type) : Cast(x, type);
    return descending ? ~keys : keys;
  }
  const Tensor bits = x.graph().Map(Op::kToBits, type, {&x, 1});
  const Tensor keys = Where(Less(bits, SignBit(type)), bits ^ SignBit(type), ~bits);
  return Where(IsNan(x), LastKey(type), descending ? ~keys : keys);
}

Tensor FromKeys(const Tensor& sorted, Dtype dtype, bool descending) {
  const Dtype type = sorted.dtype();
  const Tensor keys = descending ? ~sorted : sorted;
  if (!IsFloat(dtype)) return Cast(Traits(dtype).kind == 'i' ? keys ^ SignBit(type) : keys, dtype);
  const Tensor bits = Where(Less(keys, SignBit(type)), ~keys, keys ^ SignBit(type));
  const Tensor numbers = sorted.graph().Map(Op::kFromBits, RegisterType(dtype), {&bits, 1});
  return Cast(
      Where(Equal(sorted, LastKey(type)), std::numeric_limits<double>::quiet_NaN(), numbers),
      dtype);
}

// Along the last axis.
Tensor SortKeys(const Tensor& keys, bool indices) {
  const int64_t length = keys.shape().back();
  const Extents shape = {keys.size() / length, length};
  const Tensor rows = Reshape(keys.graph().Dense(keys), shape);
  const Dtype dtype = indices ? Dtype::kInt64 : keys.dtype();
  return Reshape(keys.graph().Call(Sort{indices}, {&rows, 1}, {{dtype, shape}})[0], keys.shape());
}

// Complex numbers with NaN come last, in this order.
Tensor NanRank(const Tensor& x) {
  return Cast(IsNan(Apply("real", {x})), Dtype::kUint32) * 2 + IsNan(Apply("imag", {x}));
}

// The order of each row by `x`; ties stay in `order`.
Tensor Refine(const std::optional<Tensor>& order, const Tensor& x, bool descending) {
  if (IsComplex(x.dtype())) {
    const Tensor by_imag = Refine(order, Apply("imag", {x}), descending);
    return Refine(Refine(by_imag, Apply("real", {x}), descending), NanRank(x), false);
  }
  if (order) return LookupInRows(*order, Refine({}, LookupInRows(x, *order), descending));
  // Adding 0 turns -0.0 into 0.0, with which it ties.
  return SortKeys(ToKeys(IsFloat(x.dtype()) ? x + 0 : x, descending), true);
}

// An axis that is left out is the last, but None flattens.
Lanes LanesToSort(const Arguments& args) {
  Tensor x = args["x"].AsTensor();
  args["kind"].OneOf({"stable", "quicksort", "mergesort", "heapsort"});
  args["stable"].BoolOr(true);
  if (args.Has("axis") && !args["axis"]) x = Flatten(x);
  return {x, args["axis"].AxisOr(-1, x.rank())};
}

Tensor CallSort(const Arguments& args) {
  const auto [x, axis] = LanesToSort(args);
  return Sorted(x, axis, args["descending"].BoolOr(false));
}

Object CallArgsort(const Arguments& args) {
  if (args["x"].AsTensor().rank() == 0) return Flatten(ZerosFrom(args["x"].AsTensor()));
  const auto [x, axis] = LanesToSort(args);
  return Argsort(x, axis, args["descending"].BoolOr(false));
}

Object SortInPlace(const Arguments& args) {
  if (args.Has("axis")) args["axis"].AsInt();
  Overwrite(args["x"].AsArray(), CallSort(args));
  return None();
}

Object Lexsort(const Arguments& args) {
  std::vector<Tensor> keys;
  for (const Argument& key : args["keys"].Items()) keys.push_back(key.AsTensor());
  if (keys.empty()) args["keys"].Refuse(ErrorKind::kType, "must have at least one key");
  const int axis = args["axis"].AxisOr(-1, keys[0].rank());
  const int last = keys[0].rank() - 1;
  std::optional<Tensor> order;
  for (const Tensor& key : keys) {
    if (key.shape() != keys[0].shape())
      args["keys"].Refuse(ErrorKind::kValue, "must have one shape");
    const Tensor rows = MoveAxis(key, axis, last);
    order = key.size() == 0 ? args.graph.Iota(rows.shape()) : Refine(order, rows, false);
  }
  return MoveAxis(*order, last, axis);
}

constexpr char kOfSort[] = "x|a axis? kind? stable? descending?";

constexpr Function kFunctions[] = {
    {"sort", kOfSort, Bound<CallSort>},
    {".sort", kOfSort, SortInPlace},
    {"argsort", kOfSort, CallArgsort},
    {"lexsort", "keys axis?", Lexsort},
};

}  // namespace

Tensor Sorted(const Tensor& x, int axis, bool descending) {
  if (x.size() == 0 || x.shape()[axis] == 1) return x;
  const int last = x.rank() - 1;
  const Tensor rows = MoveAxis(x, axis, last);
  const Tensor sorted = IsComplex(x.dtype()) ? LookupInRows(rows, Refine({}, rows, descending))
                                             : FromKeys(SortKeys(ToKeys(rows, descending), false),
                                                        x.dtype(), descending);
  return MoveAxis(sorted, last, axis);
}

Tensor Argsort(const Tensor& x, int axis, bool descending) {
  if (x.size() == 0 || x.shape()[axis] == 1) return ZerosFrom(x);
  const int last = x.rank() - 1;
  return MoveAxis(Refine({}, MoveAxis(x, axis, last), descending), last, axis);
}

Tensor SortsBefore(const Tensor& a, const Tensor& b) {
  if (IsFloat(a.dtype())) return ~(LessEqual(b, a) | IsNan(a));
  if (!IsComplex(a.dtype())) return Less(a, b);
  const auto by_part = [](const char* part, const Tensor& x, const Tensor& y) {
    return SortsBefore(Apply(part, {x}), Apply(part, {y}));
  };
  const Tensor by_parts = by_part("real", a, b) | (~by_part("real", b, a) & by_part("imag", a, b));
  return Where(Equal(NanRank(a), NanRank(b)), by_parts, Less(NanRank(a), NanRank(b)));
}

std::span<const Function> SortingFunctions() { return kFunctions; }

}  // namespace gpuferry::server
