#pragma once

#include <string_view>
#include <vector>

#include "server/expr/graph/graph.h"

namespace gpuferry::server::linalg {

inline constexpr size_t kMaxFactors = 64;

// As numpy.einsum, for operands of one dtype. It multiplies two at a time. If nothing has to be
// computed, it gives a view of the operand.
Tensor Einsum(std::string_view subscripts, const std::vector<Tensor>& operands);

}  // namespace gpuferry::server::linalg
