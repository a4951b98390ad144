#pragma once

#include <span>

#include "server/expr/graph/graph.h"

namespace gpuferry::server {

// As numpy.concatenate, with its promotion and errors. `axis` is one of the first part's.
Tensor Concatenate(std::span<const Tensor> parts, int axis);

}  // namespace gpuferry::server
