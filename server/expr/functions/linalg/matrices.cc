#include "server/expr/functions/linalg/matrices.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "server/expr/functions/reductions.h"

namespace gpuferry::server::linalg {
namespace {

// Each element's column less its row.
Tensor DistanceFromDiagonal(Graph& graph, const Extents& shape) {
  const int last = static_cast<int>(shape.size()) - 1;
  return Positions(graph, shape, last) - Positions(graph, shape, last - 1);
}

}  // namespace

Extents Joined(Extents first, const Extents& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::vector<int> AxisRange(int first, int end) {
  std::vector<int> axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Tensor Transposed(const Tensor& x) { return MoveAxis(x, x.rank() - 1, x.rank() - 2); }

Tensor Trailing(Tensor x, int count) {
  while (count-- > 0) x = InsertAxis(x, x.rank());
  return x;
}

Tensor Component(const Tensor& x, int64_t index) {
  return x.With(x.layout.RemoveAxis(x.rank() - 1, index));
}

Layout DiagonalOf(const Layout& layout, int first, int second, int64_t offset) {
  offset = std::clamp(offset, -layout.shape[first], layout.shape[second]);
  const int64_t row = std::max<int64_t>(-offset, 0);
  const int64_t column = std::max<int64_t>(offset, 0);
  const int64_t length = std::min(layout.shape[first] - row, layout.shape[second] - column);
  Layout result = layout.Slice(first, row, length).Slice(second, column, length);
  result = result.RemoveAxis(std::max(first, second)).RemoveAxis(std::min(first, second));
  result.shape.push_back(length);
  result.strides.push_back(layout.strides[first] + layout.strides[second]);
  return result;
}

Tensor Identity(Graph& graph, const Extents& shape, Dtype dtype) {
  return Cast(Equal(DistanceFromDiagonal(graph, shape), 0), dtype);
}

Tensor UpperTriangle(const Tensor& x) {
  return Where(LessEqual(0, DistanceFromDiagonal(x.graph(), x.shape())), x, 0);
}

Tensor LowerTriangle(const Tensor& x) {
  return Where(LessEqual(DistanceFromDiagonal(x.graph(), x.shape()), 0), x, 0);
}

Tensor SquaredMagnitude(const Tensor& x) {
  if (!IsComplex(x.dtype())) return x * x;
  return SquaredMagnitude(RealPart(x)) + SquaredMagnitude(Apply("imag", {x}));
}

Tensor FromParts(const Tensor& real, const Tensor& imaginary) {
  return real.graph().Map(Op::kMakeComplex, ComplexDtype(real.dtype()),
                          std::array{real, imaginary});
}

Tensor Scaled(const Tensor& x, const Term& factor) {
  if (!IsComplex(x.dtype())) return x * factor;
  return FromParts(RealPart(x) * factor, Apply("imag", {x}) * factor);
}

Tensor Factorizable(const Tensor& x) {
  if (RegisterType(x.dtype()) != x.dtype()) {
    Throw(ErrorKind::kType, std::string("linalg does not factorise ") + NameOf(x.dtype()) +
                                "; convert it to float32");
  }
  return Inexact(x);
}

Dtype ComplexDtype(Dtype dtype) {
  return PartType(dtype) == Dtype::kFloat64 ? Dtype::kComplex128 : Dtype::kComplex64;
}

double EpsilonOf(Dtype dtype) { return PartType(dtype) == Dtype::kFloat64 ? 0x1p-52 : 0x1p-23; }

Tensor Total(const Tensor& x, std::span<const int> axes) {
  if (axes.empty()) return x;
  return x.dtype() == Dtype::kBool ? Any(x, axes) : Cast(Sum(x, axes), x.dtype());
}

Object TupleOf(std::vector<Object> items, std::vector<std::string> fields) {
  return Sequence{.items = std::move(items), .fields = std::move(fields)};
}

}  // namespace gpuferry::server::linalg
