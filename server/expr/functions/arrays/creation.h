#pragma once

#include <cstdint>

#include "server/expr/graph/graph.h"

namespace gpuferry::server {

// As numpy.linspace, along a new first axis. The ends have one dtype, which is inexact.
Tensor Linspace(const Tensor& start, const Tensor& stop, int64_t count, bool endpoint);

}  // namespace gpuferry::server
