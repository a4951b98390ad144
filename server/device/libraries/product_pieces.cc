#include "server/device/libraries/product_pieces.h"

#include <array>
#include <utility>

#include "server/expr/matrix_view.h"

namespace gpuferry::server {
namespace {

Address ZeroOrOne(Dtype dtype, bool one) {
  alignas(16) static float singles[2][2] = {{0, 0}, {1, 0}};
  alignas(16) static double doubles[2][2] = {{0, 0}, {1, 0}};
  const bool single = PartType(dtype) == Dtype::kFloat32;
  return {single ? reinterpret_cast<std::byte*>(singles[one])
                 : reinterpret_cast<std::byte*>(doubles[one])};
}

// A thin product takes as long as if it filled the kernels' tiles.
double Cost(const std::array<int64_t, 3>& mnk, Dtype dtype) {
  const auto at_least = [&](int axis, int64_t least) {
    return static_cast<double>(std::max(mnk[axis], least));
  };
  return at_least(0, 64) * at_least(1, 64) * at_least(2, 16) * (IsComplex(dtype) ? 4 : 1);
}

// The transpose of the operand, from this element on: rows here are columns for BLAS.
Gemm::Matrix Corner(const RoutineOperand& operand, int64_t matrix, int64_t row, int64_t column) {
  const Layout& layout = operand.layout;
  const MatrixView view = *MatrixView::Of(layout);
  const int64_t batch_stride = layout.shape[0] > 1 ? layout.strides[0] : 0;
  const int64_t offset = layout.offset + matrix * batch_stride + row * view.row_stride() +
                         column * view.column_stride();
  return {
      {operand.data + offset * SizeOf(operand.dtype)}, view.by_columns, view.leading, batch_stride};
}

// A single row of results is a column too, since its elements are adjacent.
void RowToColumn(Gemm& gemm) {
  std::swap(gemm.a, gemm.b);
  std::swap(gemm.m, gemm.n);
  gemm.a.transposed = !gemm.a.transposed;
  gemm.b.transposed = !gemm.b.transposed;
  gemm.c.leading = gemm.m;
}

}  // namespace

absl::Status ForEachGemm(const RoutineCall& call, int64_t budget, Workbench& workbench,
                         absl::FunctionRef<absl::Status(const Gemm&)> run) {
  const RoutineOperand& left = call.inputs[0];
  const RoutineOperand& right = call.inputs[1];
  const RoutineOperand& result = call.results[0];
  if (!MatrixView::Of(left.layout) || !MatrixView::Of(right.layout) ||
      !MatrixView::Of(result.layout)) {
    return absl::InternalError("a product got a view that BLAS cannot read");
  }
  const Dtype dtype = result.dtype;
  const std::array whole = {left.layout.shape[1], right.layout.shape[2], left.layout.shape[2]};
  std::array tile = whole;
  // Multiples of 128 keep the pieces as well aligned as the whole.
  while (Cost(tile, dtype) > static_cast<double>(budget)) {
    int64_t& longest = *std::ranges::max_element(tile);
    longest = (longest + 255) / 256 * 128;
  }
  const auto together = static_cast<int64_t>(static_cast<double>(budget) / Cost(tile, dtype));

  return InPieces(result.layout.shape[0], together, workbench, [&](int64_t matrix, int64_t count) {
    return InPieces(whole[0], tile[0], workbench, [&](int64_t row, int64_t rows) {
      return InPieces(whole[1], tile[1], workbench, [&](int64_t column, int64_t columns) {
        return InPieces(whole[2], tile[2], workbench, [&](int64_t term, int64_t terms) {
          Gemm gemm = {.m = columns,
                       .n = rows,
                       .k = terms,
                       .count = count,
                       .a = Corner(right, matrix, term, column),
                       .b = Corner(left, matrix, row, term),
                       .c = Corner(result, matrix, row, column),
                       .alpha = ZeroOrOne(dtype, true),
                       .beta = ZeroOrOne(dtype, term > 0)};
          if (whole[1] == 1) RowToColumn(gemm);
          return run(gemm);
        });
      });
    });
  });
}

}  // namespace gpuferry::server
