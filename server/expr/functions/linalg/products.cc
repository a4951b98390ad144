#include <algorithm>
#include <array>
#include <limits>

#include "absl/strings/str_cat.h"

#include "server/expr/functions/linalg/einsum.h"
#include "server/expr/functions/linalg/matrices.h"
#include "server/expr/functions/reductions.h"
#include "server/expr/functions/tables.h"

namespace gpuferry::server {
namespace linalg {
namespace {

Tensor TensorDot(const Tensor& a, const Tensor& b, const std::vector<int>& a_axes,
                 const std::vector<int>& b_axes) {
  if (!std::ranges::equal(a_axes, b_axes,
                          [&](int i, int j) { return a.shape()[i] == b.shape()[j]; })) {
    Throw(ErrorKind::kValue, absl::StrCat("the shapes ", Format(a.shape()), " and ",
                                          Format(b.shape()), " differ along the axes to sum over"));
  }
  Extents shape;
  // Its columns are the summed axes.
  const auto as_matrix = [&](const Tensor& x, const std::vector<int>& summed) {
    std::vector<int> order;
    int64_t rows = 1, columns = 1;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const bool kept = std::ranges::count(summed, axis) == 0;
      (kept ? rows : columns) *= x.shape()[axis];
      if (!kept) continue;
      order.push_back(axis);
      shape.push_back(x.shape()[axis]);
    }
    order.insert(order.end(), summed.begin(), summed.end());
    return Reshape(x.With(x.layout.Permute(order)), {rows, columns});
  };
  const Tensor left = as_matrix(a, a_axes);
  const Tensor right = as_matrix(b, b_axes);
  return Reshape(Matmul(left, Transposed(right)), shape);
}

// Sums over the last axis of `a`, and that of `b` which is `from_end` before its last.
Object Dot(const Arguments& args, int from_end) {
  const Tensor a = args["a"].AsTensor(), b = args["b"].AsTensor();
  if (a.rank() == 0 || b.rank() == 0) return a * b;
  return TensorDot(a, b, {a.rank() - 1}, {std::max(b.rank() - 1 - from_end, 0)});
}

Object CallTensorDot(const Arguments& args) {
  const Tensor a = args["a"].AsTensor(), b = args["b"].AsTensor();
  const Argument axes = args["axes"];
  if (axes.object().As<Sequence>() != nullptr) {
    const std::vector<Argument> pair = axes.Items();
    if (pair.size() != 2)
      axes.Refuse(ErrorKind::kValue, "it is a number, or a pair of lists of axes");
    return TensorDot(a, b, pair[0].AsAxes(a.rank()), pair[1].AsAxes(b.rank()));
  }
  const int64_t count = std::max<int64_t>(axes.IntOr(2), 0);
  if (count > std::min(a.rank(), b.rank())) {
    axes.Refuse(ErrorKind::kIndex, absl::StrCat("an operand has fewer than ", count, " axes"));
  }
  const int summed = static_cast<int>(count);
  return TensorDot(a, b, AxisRange(a.rank() - summed, a.rank()), AxisRange(0, summed));
}

Tensor WithAxes(const Argument& x, int least) {
  Tensor tensor = x.AsTensor();
  if (tensor.rank() < least) {
    x.Refuse(ErrorKind::kValue, absl::StrCat("the shape ", Format(tensor.shape()),
                                             " has too few axes; it needs ", least));
  }
  return tensor;
}

// With the axis that `axis` names last.
Tensor Vectors(const Argument& x, const Argument& axis) {
  const Tensor tensor = WithAxes(x, 1);
  return MoveAxis(tensor, axis.AxisOr(-1, tensor.rank()), tensor.rank() - 1);
}

Tensor TimesVectors(const Tensor& matrices, const Tensor& vectors) {
  return Component(Matmul(matrices, Trailing(vectors, 1)), 0);
}

Object VecDot(const Arguments& args) {
  const Tensor a = Conjugate(Vectors(args["x1"], args["axis"]));
  return Component(TimesVectors(InsertAxis(a, a.rank() - 1), Vectors(args["x2"], args["axis"])), 0);
}

Tensor Outer(const Tensor& a, const Tensor& b) { return Trailing(Flatten(a), 1) * Flatten(b); }

Object OuterOfVectors(const Arguments& args) {
  const auto vector = [](const Argument& x) {
    Tensor tensor = x.AsTensor();
    if (tensor.rank() != 1)
      x.Refuse(ErrorKind::kValue, "the shape " + Format(tensor.shape()) + " is not 1-d");
    return tensor;
  };
  return Outer(vector(args["x1"]), vector(args["x2"]));
}

Object Kron(const Arguments& args) {
  Tensor a = args["a"].AsTensor(), b = args["b"].AsTensor();
  const int rank = std::max(a.rank(), b.rank());
  while (a.rank() < rank) a = InsertAxis(a, 0);
  while (b.rank() < rank) b = InsertAxis(b, 0);
  for (int axis = 0; axis < rank; ++axis) {
    a = InsertAxis(a, 2 * axis + 1);
    b = InsertAxis(b, 2 * axis);
  }
  const Tensor product = a * b;
  Extents shape;
  for (int axis = 0; axis < 2 * rank; axis += 2)
    shape.push_back(a.shape()[axis] * b.shape()[axis + 1]);
  return Reshape(product, shape);
}

Tensor Cross(const Tensor& a, const Tensor& b, const Argument& axis) {
  if (Columns(a) != 3 || Columns(b) != 3) {
    Throw(ErrorKind::kValue, absl::StrCat("a cross product takes vectors of 3 elements, not ",
                                          Columns(a), " and ", Columns(b)));
  }
  std::vector<Tensor> parts;
  for (const auto& [i, j] : {std::pair(1, 2), {2, 0}, {0, 1}}) {
    parts.push_back(
        Trailing(Component(a, i) * Component(b, j) - Component(a, j) * Component(b, i), 1));
  }
  const int rank = parts[0].rank();
  return MoveAxis(a.graph().Concat(parts, rank - 1), rank - 1, axis.AxisOr(-1, rank));
}

Object CallCross(const Arguments& args) {
  const auto axis = [&](const char* name) { return args[args["axis"] ? "axis" : name]; };
  return Cross(Vectors(args["a"], axis("axisa")), Vectors(args["b"], axis("axisb")), axis("axisc"));
}

Tensor Trace(const Tensor& x, int first, int second, const Arguments& args) {
  if (first == second) Throw(ErrorKind::kValue, "a trace takes two different axes");
  const Tensor diagonal = x.With(DiagonalOf(x.layout, first, second, args["offset"].IntOr(0)));
  return Sum(diagonal, std::array{diagonal.rank() - 1}, false, args["dtype"].MaybeDtype());
}

Object CallEinsum(const Arguments& args) {
  const auto* subscripts = args["subscripts"].object().As<std::string>();
  if (subscripts == nullptr)
    args["subscripts"].Refuse(ErrorKind::kType, "it takes a string such as 'ij,jk->ik'");
  std::vector<Array> arrays;
  std::vector<Term> terms;
  for (const Argument& operand : args["operands"].Items()) {
    arrays.push_back(operand.AsArray());
    terms.emplace_back(arrays.back().Read());
  }
  if (arrays.empty()) Throw(ErrorKind::kValue, "einsum: there is no operand");
  const Dtype dtype = args["dtype"].MaybeDtype().value_or(CommonDtype(terms));
  std::vector<Tensor> operands;
  operands.reserve(arrays.size());
  for (const Array& array : arrays) operands.push_back(Cast(array.Read(), dtype));
  const Tensor result = Einsum(*subscripts, operands);
  if (arrays.size() == 1 && result.node == *arrays[0].cell) return arrays[0].View(result.layout);
  return result;
}

// In the order that takes the fewest multiplications.
Tensor MultiplyChain(const std::vector<Tensor>& chain) {
  struct Part {
    double cost = 0;
    size_t last_of_left = 0;
  };
  std::vector parts(chain.size(), std::vector<Part>(chain.size()));
  for (size_t first = chain.size(); first-- > 0;) {
    for (size_t last = first + 1; last < chain.size(); ++last) {
      Part& best = parts[first][last] = {std::numeric_limits<double>::infinity()};
      const double size =
          static_cast<double>(Rows(chain[first])) * static_cast<double>(Columns(chain[last]));
      for (size_t cut = first; cut < last; ++cut) {
        const double cost = parts[first][cut].cost + parts[cut + 1][last].cost +
                            size * static_cast<double>(Columns(chain[cut]));
        if (cost < best.cost) best = {cost, cut};
      }
    }
  }
  const auto multiply = [&](const auto& self, size_t first, size_t last) -> Tensor {
    if (first == last) return chain[first];
    const size_t cut = parts[first][last].last_of_left;
    return Matmul(self(self, first, cut), self(self, cut + 1, last));
  };
  return multiply(multiply, 0, chain.size() - 1);
}

Object MultiDot(const Arguments& args) {
  const std::vector<Argument> items = args["arrays"].Items();
  if (items.size() < 2 || items.size() > kMaxFactors) {
    args["arrays"].Refuse(ErrorKind::kValue, absl::StrCat("it takes 2 to ", kMaxFactors,
                                                          " arrays, not ", items.size()));
  }
  std::vector<Tensor> chain;
  chain.reserve(items.size());
  for (const Argument& item : items) chain.push_back(item.AsTensor());
  const bool row = chain.front().rank() == 1, column = chain.back().rank() == 1;
  if (row) chain.front() = InsertAxis(chain.front(), 0);
  if (column) chain.back() = Trailing(chain.back(), 1);
  for (const Tensor& x : chain) {
    if (x.rank() != 2)
      args["arrays"].Refuse(ErrorKind::kLinAlg, "the shape " + Format(x.shape()) + " is not 2-d");
  }
  Tensor result = MultiplyChain(chain);
  if (row) result.layout = result.layout.RemoveAxis(0);
  return column ? Component(result, 0) : result;
}

Object CallDiagonal(const Arguments& args) {
  const Tensor x = WithAxes(args["x"], 2);
  Array view = args["x"].AsArray().View(
      DiagonalOf(x.layout, x.rank() - 2, x.rank() - 1, args["offset"].IntOr(0)));
  view.read_only = true;
  return view;
}

constexpr Function kFunctions[] = {
    {"matmul linalg.matmul", "x1 x2",
     [](const Arguments& args) -> Object {
       return Matmul(args["x1"].AsTensor(), args["x2"].AsTensor());
     }},
    {"matvec", "x1 x2",
     [](const Arguments& args) -> Object {
       return TimesVectors(WithAxes(args["x1"], 2), WithAxes(args["x2"], 1));
     }},
    {"vecmat", "x1 x2",
     [](const Arguments& args) -> Object {
       return TimesVectors(Transposed(WithAxes(args["x2"], 2)), Conjugate(WithAxes(args["x1"], 1)));
     }},
    {"vecdot linalg.vecdot", "x1 x2 axis?", VecDot},
    {"dot", "a b", [](const Arguments& args) { return Dot(args, 1); }},
    {"inner", "a b", [](const Arguments& args) { return Dot(args, 0); }},
    {"vdot", "a b",
     [](const Arguments& args) -> Object {
       return Matmul(Conjugate(Flatten(args["a"].AsTensor())), Flatten(args["b"].AsTensor()));
     }},
    {"tensordot linalg.tensordot", "a|x1 b|x2 axes?", CallTensorDot},
    {"outer", "a b",
     [](const Arguments& args) -> Object {
       return Outer(args["a"].AsTensor(), args["b"].AsTensor());
     }},
    {"linalg.outer", "x1 x2", OuterOfVectors},
    {"kron", "a b", Kron},
    {"cross", "a b axisa? axisb? axisc? axis?", CallCross},
    {"linalg.cross", "x1 x2 axis?",
     [](const Arguments& args) -> Object {
       const Argument axis = args["axis"];
       return Cross(Vectors(args["x1"], axis), Vectors(args["x2"], axis), axis);
     }},
    {"trace", "a offset? axis1? axis2? dtype?",
     [](const Arguments& args) -> Object {
       const Tensor x = WithAxes(args["a"], 2);
       return Trace(x, args["axis1"].AxisOr(0, x.rank()), args["axis2"].AxisOr(1, x.rank()), args);
     }},
    {"linalg.trace", "x offset? dtype?",
     [](const Arguments& args) -> Object {
       const Tensor x = WithAxes(args["x"], 2);
       return Trace(x, x.rank() - 2, x.rank() - 1, args);
     }},
    {"linalg.diagonal", "x offset?", CallDiagonal},
    {"einsum", "subscripts *operands dtype? optimize?", CallEinsum},
    {"linalg.multi_dot", "arrays", MultiDot},
};

}  // namespace
}  // namespace linalg

std::span<const Function> ProductFunctions() { return linalg::kFunctions; }

}  // namespace gpuferry::server
