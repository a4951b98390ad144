#pragma once

#include <span>

#include "server/expr/value.h"

namespace gpuferry::server {

// As numpy.result_type. This and the next throw ProgramError if there is none.
Dtype CommonType(std::span<const Value> values);

// The type in which NumPy computes a function such as sqrt: the narrowest float that holds each.
Dtype CommonFloatType(std::span<const Value> values);

// As numpy.can_cast with "same_kind".
bool CastsWithinKind(Dtype from, Dtype to);

Dtype ReducedType(Reduction reduction, Dtype dtype);

}  // namespace gpuferry::server
