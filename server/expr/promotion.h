#pragma once

#include <span>

#include "absl/status/statusor.h"

#include "server/expr/value.h"

namespace gpuferry::server {

// As numpy.result_type.
absl::StatusOr<Dtype> CommonType(std::span<const Value> values);

// The type in which NumPy computes a function such as sqrt: the narrowest float that holds each.
absl::StatusOr<Dtype> CommonFloatType(std::span<const Value> values);

Dtype ReducedType(Reduction reduction, Dtype dtype);

}  // namespace gpuferry::server
