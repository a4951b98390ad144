#pragma once

// The language's functions, apart from the element-wise ones: a table for each file.

#include <span>

#include "server/expr/trace/arguments.h"

namespace gpuferry::server {

std::span<const Function> BuiltinFunctions();
std::span<const Function> CreationFunctions();
std::span<const Function> DataTypeFunctions();
std::span<const Function> ManipulationFunctions();
std::span<const Function> JoiningFunctions();
std::span<const Function> RepetitionFunctions();
std::span<const Function> IndexingFunctions();
std::span<const Function> ReductionFunctions();
std::span<const Function> CumulativeFunctions();
std::span<const Function> StatisticsFunctions();
std::span<const Function> QuantileFunctions();
std::span<const Function> HistogramFunctions();
std::span<const Function> SortingFunctions();
std::span<const Function> SearchingFunctions();
std::span<const Function> SetFunctions();
std::span<const Function> RandomFunctions();
std::span<const Function> ProductFunctions();
std::span<const Function> LinalgFunctions();
std::span<const Function> FftFunctions();

// a @ b
Tensor Matmul(const Tensor& a, const Tensor& b);

}  // namespace gpuferry::server
