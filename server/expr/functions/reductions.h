#pragma once

#include <optional>
#include <span>
#include <vector>

#include "server/expr/graph/graph.h"
#include "server/expr/trace/arguments.h"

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

// What NumPy gives for a sum or a product.
Dtype SumDtype(Dtype dtype);
// The number of elements that go into each result.
int64_t ReducedCount(const Tensor& x, std::span<const int> axes);

// The arguments "x", "axis" and "keepdims" of a call.
struct ReductionArguments {
  // NumPy's ufuncs, but not its statistics, let a 0-d array have an axis 0 or -1.
  explicit ReductionArguments(const Arguments& args, bool as_ufunc = true);

  Tensor x;
  std::vector<int> axes;
  bool keepdims;
};

// The argument "where", with the shape of `x`.
std::optional<Tensor> MaskOf(const Arguments& args, const Tensor& x);

}  // namespace gpuferry::server
