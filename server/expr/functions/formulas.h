#pragma once

// NumPy's element-wise operations and views on tensors, with its promotion and broadcasting. The
// language's functions are written in these terms, once for both backends.

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <variant>

#include "server/expr/trace/object.h"

namespace gpuferry::server {

struct Elementwise;

// A tensor or a constant. C++ numbers are weak, as Python's are.
struct Term : std::variant<Tensor, Value> {
  using variant::variant;
  Term(bool value) : variant(Value::Of(Scalar(value))) {}
  Term(int value) : Term(int64_t{value}) {}
  Term(int64_t value) : variant(Value::Of(Scalar(value))) {}
  Term(double value) : variant(Value::Of(Scalar(value))) {}
};

// An element-wise operator or function, by the name that the language has for it. At least one
// argument is a tensor.
Tensor Apply(std::string_view name, std::initializer_list<Term> args);
// Gives a constant if all arguments are constants. Those whose bits are set in `omitted` are
// ignored.
Term Apply(const Elementwise& function, std::span<const Term> args, unsigned omitted = 0);
Tensor Cast(const Tensor& x, Dtype dtype);
// A tensor of this shape that repeats one constant.
Tensor Full(Graph& graph, const Extents& shape, const Term& value, Dtype dtype);
// As numpy.result_type.
Dtype CommonDtype(std::span<const Term> terms);

#define GF_OPERATOR(symbol) \
  inline Tensor operator symbol(const Term& a, const Term& b) { return Apply(#symbol, {a, b}); }
GF_OPERATOR(+)
GF_OPERATOR(-)
GF_OPERATOR(*)
GF_OPERATOR(/)
GF_OPERATOR(%)
GF_OPERATOR(&)
GF_OPERATOR(|)
GF_OPERATOR(^)
#undef GF_OPERATOR
inline Tensor operator-(const Tensor& x) { return Apply("-", {x}); }
inline Tensor operator~(const Tensor& x) { return Apply("~", {x}); }
// As operators, these would compete with the comparisons of std::variant.
inline Tensor Less(const Term& a, const Term& b) { return Apply("<", {a, b}); }
inline Tensor LessEqual(const Term& a, const Term& b) { return Apply("<=", {a, b}); }
inline Tensor Equal(const Term& a, const Term& b) { return Apply("==", {a, b}); }
inline Tensor NotEqual(const Term& a, const Term& b) { return Apply("!=", {a, b}); }
inline Tensor Where(const Term& condition, const Term& a, const Term& b) {
  return Apply("where", {condition, a, b});
}

// These throw NumPy's errors for shapes that do not fit.
Extents BroadcastShapes(const Extents& a, const Extents& b);
Tensor BroadcastTo(const Tensor& x, const Extents& shape);
// One extent may be -1. It copies only if it has to.
Tensor Reshape(const Tensor& x, Extents shape);
Tensor MoveAxis(const Tensor& x, int from, int to);
inline Tensor Flatten(const Tensor& x) { return Reshape(x, {x.size()}); }
inline Tensor InsertAxis(const Tensor& x, int axis) { return x.With(x.layout.InsertAxis(axis)); }
inline Tensor Narrow(const Tensor& x, int axis, int64_t start, int64_t count, int64_t step = 1) {
  return x.With(x.layout.Slice(axis, start, count, step));
}
// int64 of this shape: each element's position along `axis`.
Tensor Positions(Graph& graph, const Extents& shape, int axis);

}  // namespace gpuferry::server
