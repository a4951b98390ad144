#pragma once

// Small steps that the products, the factorisations and the transforms share. A matrix is the last
// two axes of a tensor, and the others are its batch.

#include <span>
#include <string>
#include <vector>

#include "server/expr/functions/idioms.h"

namespace gpuferry::server::linalg {

inline int64_t Rows(const Tensor& x) { return x.shape()[x.rank() - 2]; }
inline int64_t Columns(const Tensor& x) { return x.shape().back(); }
inline Extents BatchOf(const Tensor& x) { return {x.shape().begin(), x.shape().end() - 2}; }
Extents Joined(Extents first, const Extents& second);
// From `first` up to `end`.
std::vector<int> AxisRange(int first, int end);

Tensor Transposed(const Tensor& x);
// Appends axes of extent 1.
Tensor Trailing(Tensor x, int count);
// Keeps one position of the last axis.
Tensor Component(const Tensor& x, int64_t index);
// The two axes give way to a last one.
Layout DiagonalOf(const Layout& layout, int first, int second, int64_t offset = 0);
inline Tensor Diagonal(const Tensor& x) {
  return x.With(DiagonalOf(x.layout, x.rank() - 2, x.rank() - 1));
}

Tensor Identity(Graph& graph, const Extents& shape, Dtype dtype);
Tensor UpperTriangle(const Tensor& x);
Tensor LowerTriangle(const Tensor& x);

inline Tensor Conjugate(const Tensor& x) { return IsComplex(x.dtype()) ? Apply("conj", {x}) : x; }
inline Tensor RealPart(const Tensor& x) { return IsComplex(x.dtype()) ? Apply("real", {x}) : x; }
inline Tensor Adjoint(const Tensor& x) { return Transposed(Conjugate(x)); }
inline Tensor Magnitude(const Tensor& x) { return Apply("abs", {x}); }
Tensor SquaredMagnitude(const Tensor& x);
Tensor FromParts(const Tensor& real, const Tensor& imaginary);
// Times a real number, part by part, so that an infinite part leaves the other as it is.
Tensor Scaled(const Tensor& x, const Term& factor);

// Integers and bools become float64.
inline Tensor Inexact(const Tensor& x) { return Cast(x, InexactDtype(x.dtype())); }
// Likewise, but it refuses 16-bit floats, as NumPy's factorisations do.
Tensor Factorizable(const Tensor& x);
// Of a float or complex dtype.
Dtype ComplexDtype(Dtype dtype);
double EpsilonOf(Dtype dtype);

// Keeps the dtype: integers wrap around, and bools are joined by `or`.
Tensor Total(const Tensor& x, std::span<const int> axes);

Object TupleOf(std::vector<Object> items, std::vector<std::string> fields = {});

}  // namespace gpuferry::server::linalg
