#pragma once

#include <span>

#include "server/expr/trace/arguments.h"

namespace gpuferry::server::linalg {

// As NumPy's functions, for a float or complex tensor. `order` may be left out.
Tensor VectorNorm(const Tensor& x, const Argument& order, std::span<const int> axes);
// Over the last two axes.
Tensor MatrixNorm(const Tensor& x, const Argument& order);

}  // namespace gpuferry::server::linalg
