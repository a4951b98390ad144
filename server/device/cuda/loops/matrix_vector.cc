#include "server/device/cuda/loops/matrix_vector.h"

namespace gpuferry::server::loops {
namespace {

Loop SumOfProducts(Dtype dtype) {
  return {
      {{Op::kInput, dtype, 0, {0}}, {Op::kInput, dtype, 0, {1}}, {Op::kMultiply, dtype, 2, {0, 1}}},
      {{LoopOutput::kReduce, dtype, 2, 2}}};
}

}  // namespace

std::optional<LoopCall> MatrixVectorLoop(const RoutineCall& call) {
  if (!std::holds_alternative<MatrixProduct>(call.routine)) return std::nullopt;
  const RoutineOperand& result = call.results[0];
  const Extents& shape = result.layout.shape;
  if (!IsFloat(result.dtype) || shape[0] > 1 || (shape[1] > 1 && shape[2] > 1)) return std::nullopt;

  // In (batch, rows, columns), the matrix keeps the axis along which the vector is summed.
  const int kept = shape[2] == 1 ? 1 : 2;
  const RoutineOperand& matrix = call.inputs[kept - 1];
  const RoutineOperand& vector = call.inputs[2 - kept];
  const Extents strides = {matrix.layout.strides[kept], matrix.layout.strides[3 - kept]};
  static const auto* const of_floats = new Loop(SumOfProducts(Dtype::kFloat32));
  static const auto* const of_doubles = new Loop(SumOfProducts(Dtype::kFloat64));
  return LoopCall{
      .loop = result.dtype == Dtype::kFloat32 ? *of_floats : *of_doubles,
      .extents = {shape[kept], vector.layout.shape[kept]},
      .reduced_axes = 1,
      .along_rows = strides[1] < strides[0],
      .operands = {{matrix.data, matrix.layout.offset, strides},
                   {vector.data, vector.layout.offset, {0, vector.layout.strides[kept]}},
                   {result.data, result.layout.offset, {1, 0}}}};
}

}  // namespace gpuferry::server::loops
