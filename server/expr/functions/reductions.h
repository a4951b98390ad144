#pragma once

#include <optional>
#include <span>

#include "server/expr/graph/graph.h"

namespace gpuferry::server {

// As NumPy's functions, with their dtypes and their results for empty axes.
Tensor Sum(const Tensor& x, std::span<const int> axes, bool keepdims = false,
           std::optional<Dtype> dtype = {});
Tensor Prod(const Tensor& x, std::span<const int> axes, bool keepdims = false,
            std::optional<Dtype> dtype = {});
Tensor Mean(const Tensor& x, std::span<const int> axes, bool keepdims = false);
Tensor Min(const Tensor& x, std::span<const int> axes, bool keepdims = false);
Tensor Max(const Tensor& x, std::span<const int> axes, bool keepdims = false);
Tensor Any(const Tensor& x, std::span<const int> axes, bool keepdims = false);
Tensor All(const Tensor& x, std::span<const int> axes, bool keepdims = false);
Tensor Cumsum(const Tensor& x, int axis, std::optional<Dtype> dtype = {});

}  // namespace gpuferry::server
