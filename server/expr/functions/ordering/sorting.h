#pragma once

#include "server/expr/graph/graph.h"

namespace gpuferry::server {

// Both are stable, and put NaN last in either direction.
Tensor Sorted(const Tensor& x, int axis, bool descending = false);
Tensor Argsort(const Tensor& x, int axis, bool descending = false);

// Where `a` comes before `b` in ascending order. They have one dtype.
Tensor SortsBefore(const Tensor& a, const Tensor& b);

}  // namespace gpuferry::server
