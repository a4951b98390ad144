#include "server/expr/functions/linalg/norms.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include "server/expr/functions/linalg/factorizations.h"
#include "server/expr/functions/linalg/matrices.h"
#include "server/expr/functions/reductions.h"

namespace gpuferry::server::linalg {
namespace {

// Of magnitudes. The largest of none is 0.
Tensor Extreme(const Tensor& x, std::span<const int> axes, bool largest) {
  if (!largest) return Min(x, axes);
  return x.size() == 0 ? Sum(x, axes) : Max(x, axes);
}

// 16-bit floats are widened, since their squares soon overflow.
Tensor Euclidean(const Tensor& x, std::span<const int> axes) {
  const Tensor squares = SquaredMagnitude(Cast(x, RegisterType(x.dtype())));
  return Cast(Apply("sqrt", {Sum(squares, axes)}), PartType(x.dtype()));
}

}  // namespace

Tensor VectorNorm(const Tensor& x, const Argument& order, std::span<const int> axes) {
  if (order.object().As<std::string>() != nullptr)
    order.Refuse(ErrorKind::kValue, "for vectors it is a number");
  const double p = order ? order.AsDouble() : 2;
  if (p == 2) return Euclidean(x, axes);
  if (p == 1) return Sum(Magnitude(x), axes);
  if (p == 0) return Sum(Cast(NotEqual(x, 0), PartType(x.dtype())), axes);
  if (std::isinf(p)) return Extreme(Magnitude(x), axes, p > 0);
  return Apply("**", {Sum(Apply("**", {Magnitude(x), p}), axes), 1 / p});
}

Tensor MatrixNorm(const Tensor& x, const Argument& order) {
  const std::array rows = {x.rank() - 2}, columns = {x.rank() - 1};
  const auto singular_values = [&] { return Svd(Factorizable(x), Factors::kNone).s; };
  if (!order || order.object().As<std::string>() != nullptr) {
    if (order.OneOf({"fro", "f", "nuc"}) == "nuc") return Sum(singular_values(), rows);
    return Euclidean(x, std::array{rows[0], columns[0]});
  }
  const double p = order.AsDouble();
  if (std::abs(p) == 2) return Extreme(singular_values(), rows, p > 0);
  if (std::abs(p) != 1 && !std::isinf(p)) {
    order.Refuse(ErrorKind::kValue,
                 "for matrices it is 1, 2, inf, their negatives, 'fro' or 'nuc'");
  }
  return Extreme(Sum(Magnitude(x), std::isinf(p) ? columns : rows), rows, p > 0);
}

}  // namespace gpuferry::server::linalg
