#pragma once

#include "server/expr/graph/graph.h"

namespace gpuferry::server {

// Whether a value belongs before or after the elements that equal it.
enum class Side { kLeft, kRight };

// As numpy.searchsorted. It stays within `sorted` even if that vector is not.
Tensor Searchsorted(const Tensor& sorted, const Tensor& values, Side side);

}  // namespace gpuferry::server
