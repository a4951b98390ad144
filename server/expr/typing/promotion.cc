#include "server/expr/typing/promotion.h"

#include <algorithm>
#include <utility>

#include "server/expr/graph/program_error.h"

namespace gpuferry::server {
namespace {

int RankOfKind(Dtype dtype) {
  return IsComplex(dtype) ? 3 : IsInexact(dtype) ? 2 : dtype == Dtype::kBool ? 0 : 1;
}

// The narrowest float that holds every value of an integer or bool, or else the widest.
Dtype FloatFor(Dtype dtype) {
  const size_t size = SizeOf(dtype);
  return size == 1 ? Dtype::kFloat16 : size == 2 ? Dtype::kFloat32 : Dtype::kFloat64;
}

Dtype ComplexFor(Dtype part) {
  return part == Dtype::kFloat64 ? Dtype::kComplex128 : Dtype::kComplex64;
}

Dtype Promote(Dtype a, Dtype b) {
  if (RankOfKind(a) < RankOfKind(b)) std::swap(a, b);
  if (a == b || b == Dtype::kBool) return a;
  if (IsComplex(a)) return ComplexFor(Promote(PartType(a), PartType(b)));
  if (RankOfKind(a) != RankOfKind(b)) return SizeOf(a) > SizeOf(b) ? a : FloatFor(b);
  if (IsFloat(a) && SizeOf(a) == SizeOf(b)) {
    Throw(ErrorKind::kType, "float16 and bfloat16 have no common type; cast one of them");
  }
  if (IsFloat(a) || Traits(a).kind == Traits(b).kind) return SizeOf(a) > SizeOf(b) ? a : b;
  if (Traits(a).kind == 'u') std::swap(a, b);
  for (const Dtype wider : {a, Dtype::kInt16, Dtype::kInt32, Dtype::kInt64}) {
    if (SizeOf(wider) > SizeOf(b)) return wider;
  }
  return Dtype::kFloat64;
}

}  // namespace

Dtype CommonType(std::span<const Value> values) {
  Dtype strong = Dtype::kBool;
  Dtype weak = Dtype::kBool;
  // Floats go first: int8 with uint8 is int16, but float16 holds both.
  for (const bool floats : {true, false}) {
    for (const Value& value : values) {
      if (IsInexact(value.dtype) != floats) continue;
      Dtype& common = value.weak ? weak : strong;
      const bool plain_int = value.integer && values.size() > 1;
      common = Promote(common, plain_int ? Dtype::kInt64 : value.dtype);
    }
  }
  if (IsComplex(weak) && IsFloat(strong)) return ComplexFor(strong);
  return RankOfKind(weak) > RankOfKind(strong) ? weak : strong;
}

Dtype CommonFloatType(std::span<const Value> values) {
  const Dtype common = CommonType(values);
  if (IsInexact(common)) return common;
  if (std::ranges::any_of(values, &Value::weak)) return FloatFor(common);
  return FloatFor(
      std::ranges::max(values, {}, [](const Value& value) { return SizeOf(value.dtype); }).dtype);
}

bool CastsWithinKind(Dtype from, Dtype to) {
  return RankOfKind(from) <= RankOfKind(to) && (Traits(from).kind != 'i' || Traits(to).kind != 'u');
}

Dtype ReducedType(Reduction reduction, Dtype dtype) {
  if (IsFloat(dtype)) return dtype;
  if (reduction == Reduction::kMean) return Dtype::kFloat64;
  if (reduction != Reduction::kSum) return dtype;
  return Traits(dtype).kind == 'u' ? Dtype::kUint64 : Dtype::kInt64;
}

}  // namespace gpuferry::server
