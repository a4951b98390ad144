#pragma once

// Steps that many of NumPy's functions have in common.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "server/expr/functions/formulas.h"
#include "server/expr/trace/arguments.h"

namespace gpuferry::server {

// A function that gives a tuple of arrays gives no more than this.
inline constexpr int64_t kMaxParts = 4096;

// float64 or complex128.
inline Dtype DoubleDtype(Dtype dtype) {
  return IsComplex(dtype) ? Dtype::kComplex128 : Dtype::kFloat64;
}
// What NumPy gives for a mean.
inline Dtype InexactDtype(Dtype dtype) { return IsInexact(dtype) ? dtype : Dtype::kFloat64; }
inline Dtype Promoted(std::initializer_list<Term> terms) { return CommonDtype(terms); }

// A table's entry for a function that has further arguments, or gives a tensor.
template <auto Call, auto... Options>
Object Bound(const Arguments& args) {
  return Call(args, Options...);
}

// A Python number stays weak.
Term AsTerm(const Argument& argument);
inline Term TermOr(const Argument& argument, const Term& otherwise) {
  return argument ? AsTerm(argument) : otherwise;
}
Tensor ToTensor(Graph& graph, const Term& term, Dtype dtype);
// Exact for every integer that a dtype holds. It waits for a 0-d array.
long double AsExactNumber(const Argument& argument);

inline Object IntObject(int64_t value) { return Value::Of(Scalar(value)); }
inline Object BoolObject(bool value) { return Value::Of(Scalar(value)); }
Object TupleOfInts(const Extents& values);

// 0, 1, ... rank - 1.
std::vector<int> AllAxes(int rank);
// `shape` with 1 for each of `axes`.
Extents Collapsed(Extents shape, std::span<const int> axes);
// Joins `axes` into one, which comes last.
Tensor JoinAxesLast(const Tensor& x, std::span<const int> axes);
// Keeps one position of the axis, and drops the axis.
inline Tensor Select(const Tensor& x, int axis, int64_t index) {
  return x.With(x.layout.RemoveAxis(axis, index));
}
inline Tensor Reversed(const Tensor& x, int axis) {
  return Narrow(x, axis, x.shape()[axis] - 1, x.shape()[axis], -1);
}
// With leading axes of extent 1, if it has fewer than `rank`.
Layout PaddedToRank(Layout layout, int64_t rank);

// The array "x" and its "axis". As in NumPy, with no axis it is flattened.
struct Lanes {
  Tensor x;
  int axis;
};
Lanes LanesOf(const Arguments& args);

// The elements at int64 positions in C order; 0 for a position outside `x`.
Tensor Lookup(const Tensor& x, const Tensor& positions);
// Likewise within each row, which is the last axis. The other axes broadcast.
Tensor LookupInRows(const Tensor& x, const Tensor& positions);

inline Tensor IsNan(const Tensor& x) { return NotEqual(x, x); }
// int64 zeros, which fail if `x` does.
inline Tensor ZerosFrom(const Tensor& x) { return Cast(IsNan(x), Dtype::kInt64) * 0; }
inline Tensor Clamp(const Tensor& x, const Term& low, const Term& high) {
  return Apply("minimum", {Apply("maximum", {x, low}), high});
}
// `value`, which fails with a ValueError when it is fetched unless all of `holds` is true.
Tensor RequireAll(const Tensor& holds, const Tensor& value, const std::string& message);

}  // namespace gpuferry::server
