#include "server/expr/promotion.h"

#include <utility>

#include "gpuferry/status_macros.h"

namespace gpuferry::server {
namespace {

int KindOf(Dtype dtype) { return IsFloat(dtype) ? 2 : dtype == Dtype::kBool ? 0 : 1; }

absl::StatusOr<Dtype> Promote(Dtype a, Dtype b) {
  if (KindOf(a) < KindOf(b)) std::swap(a, b);
  if (KindOf(a) != KindOf(b)) return IsFloat(a) && SizeOf(b) > 1 ? Dtype::kFloat64 : a;
  if (a != b && SizeOf(a) == SizeOf(b)) {
    return absl::InvalidArgumentError("float16 and bfloat16 have no common type; cast one of them");
  }
  return SizeOf(a) > SizeOf(b) ? a : b;
}

}  // namespace

absl::StatusOr<Dtype> CommonType(std::span<const Value> values) {
  Dtype strong = Dtype::kBool;
  Dtype weak = Dtype::kBool;
  for (const Value& value : values) {
    Dtype& common = value.weak ? weak : strong;
    GF_ASSIGN_OR_RETURN(common, Promote(common, value.dtype));
  }
  return KindOf(weak) > KindOf(strong) ? weak : strong;
}

absl::StatusOr<Dtype> CommonFloatType(std::span<const Value> values) {
  GF_ASSIGN_OR_RETURN(const Dtype common, CommonType(values));
  return IsFloat(common) ? common : SizeOf(common) == 1 ? Dtype::kFloat16 : Dtype::kFloat64;
}

Dtype ReducedType(Reduction reduction, Dtype dtype) {
  if (IsFloat(dtype)) return dtype;
  if (reduction == Reduction::kMean) return Dtype::kFloat64;
  if (reduction == Reduction::kSum) return dtype == Dtype::kUint8 ? Dtype::kUint64 : Dtype::kInt64;
  return dtype;
}

}  // namespace gpuferry::server
