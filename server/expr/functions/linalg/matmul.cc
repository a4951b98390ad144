#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

#include "server/expr/functions/linalg/matrices.h"
#include "server/expr/functions/tables.h"
#include "server/expr/matrix_view.h"

namespace gpuferry::server {
namespace linalg {
namespace {

// Up to these numbers of multiplications, for each matrix or in all, a loop beats a library.
constexpr int64_t kTinyMatrix = 128;
constexpr int64_t kTinyProduct = 16384;

bool SuitsBlas(Dtype dtype, int64_t batch, int64_t m, int64_t n, int64_t k) {
  const double each = static_cast<double>(m) * static_cast<double>(n) * static_cast<double>(k);
  return (IsFloat(dtype) || IsComplex(dtype)) && k > 1 && m * n > 1 && each > kTinyMatrix &&
         each * static_cast<double>(batch) > kTinyProduct && std::max({m, n, k}) <= kMaxBlasExtent;
}

Tensor ProductByLoop(const Tensor& a, const Tensor& b) {
  if (Columns(a) == 1) return a * b;
  const Tensor terms = InsertAxis(a, a.rank() - 1) * InsertAxis(Transposed(b), b.rank() - 2);
  return Total(terms, std::array{terms.rank() - 1});
}

// As (batch, rows, columns), copied only if BLAS cannot read it where it lies.
Tensor ForBlas(const Tensor& x, const Extents& batch) {
  const auto stacked = [&](const Tensor& matrices) {
    return Reshape(BroadcastTo(matrices, Joined(batch, {Rows(x), Columns(x)})),
                   {CountOf(batch), Rows(x), Columns(x)});
  };
  Tensor view = stacked(x);
  return MatrixView::Of(view.layout) ? view : stacked(x.graph().Dense(x));
}

Tensor ProductByBlas(Tensor a, Tensor b, Extents batch) {
  // Times a single matrix, the whole batch is one tall matrix.
  if (CountOf(BatchOf(b)) == 1 && CountOf(batch) * Rows(a) <= kMaxBlasExtent) {
    if (const auto tall = a.layout.Reshape({CountOf(batch) * Rows(a), Columns(a)})) {
      a = a.With(*tall);
      b = Reshape(b, {Rows(b), Columns(b)});
      batch.clear();
    }
  }
  return a.graph().Call(MatrixProduct(), std::array{ForBlas(a, batch), ForBlas(b, batch)},
                        {{a.dtype(), {CountOf(batch), Rows(a), Columns(b)}}})[0];
}

Tensor MultiplyMatrices(const Tensor& a, const Tensor& b) {
  const Extents batch = BroadcastShapes(BatchOf(a), BatchOf(b));
  const Extents shape = Joined(batch, {Rows(a), Columns(b)});
  CheckShape(shape);
  const Dtype dtype = Promoted({a, b});
  if (CountOf(shape) == 0 || Columns(a) == 0) return Full(a.graph(), shape, false, dtype);
  const Tensor left = Cast(Cast(a, dtype), RegisterType(dtype));
  const Tensor right = Cast(Cast(b, dtype), RegisterType(dtype));
  return Cast(SuitsBlas(dtype, CountOf(batch), Rows(a), Columns(b), Columns(a))
                  ? Reshape(ProductByBlas(left, right, batch), shape)
                  : ProductByLoop(left, right),
              dtype);
}

}  // namespace
}  // namespace linalg

Tensor Matmul(const Tensor& a, const Tensor& b) {
  const auto refuse = [&](const char* why) {
    Throw(ErrorKind::kValue, absl::StrCat("cannot multiply shapes ", Format(a.shape()), " and ",
                                          Format(b.shape()), " as matrices: ", why));
  };
  if (a.rank() == 0 || b.rank() == 0) refuse("use * for a 0-d array");
  const Tensor left = a.rank() == 1 ? InsertAxis(a, 0) : a;
  const Tensor right = b.rank() == 1 ? InsertAxis(b, 1) : b;
  if (linalg::Columns(left) != linalg::Rows(right)) {
    refuse("the first needs as many columns as the second has rows");
  }
  Tensor result = linalg::MultiplyMatrices(left, right);
  if (a.rank() == 1) result.layout = result.layout.RemoveAxis(result.rank() - 2);
  return b.rank() == 1 ? linalg::Component(result, 0) : result;
}

}  // namespace gpuferry::server
