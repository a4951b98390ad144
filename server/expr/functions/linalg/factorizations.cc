#include "server/expr/functions/linalg/factorizations.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"

#include "server/expr/functions/linalg/matrices.h"
#include "server/expr/functions/reductions.h"

namespace gpuferry::server::linalg {
namespace {

constexpr Dtype kInfo = Dtype::kInt32;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

std::array<int, 2> MatrixAxes(const Tensor& x) { return {x.rank() - 2, x.rank() - 1}; }

void CheckSize(int64_t rows, int64_t columns, int64_t max_side) {
  if (std::min(rows, columns) <= max_side && rows <= kMaxFactorElements / columns) return;
  Throw(ErrorKind::kValue,
        absl::StrCat("this factorisation involves a matrix of ", rows, " x ", columns,
                     "; the limits are ", max_side, " for the shorter side, and ",
                     kMaxFactorElements, " elements"));
}

// Calls a routine, which sees matrices by columns. Each result's shape follows the batch's, and is
// given and returned in the usual order.
std::vector<Tensor> Factorize(Routine routine, const Extents& batch, std::vector<Tensor> inputs,
                              std::vector<TensorSpec> results) {
  Graph& graph = inputs[0].graph();
  for (Tensor& x : inputs)
    x = Reshape(graph.Dense(Transposed(x)), {CountOf(batch), Columns(x), Rows(x)});
  for (TensorSpec& spec : results) {
    std::ranges::reverse(spec.shape);
    spec.shape.insert(spec.shape.begin(), CountOf(batch));
  }
  std::vector<Tensor> tensors = graph.Call(routine, inputs, std::move(results));
  for (Tensor& x : tensors) {
    const Extents part(x.shape().begin() + 1, x.shape().end());
    x = Reshape(x, Joined(batch, part));
    if (part.size() == 2) x = Transposed(x);
  }
  return tensors;
}

// `holds` has the value's first axes.
Tensor Provided(const Tensor& holds, const Tensor& value, const char* otherwise) {
  return value.graph().Require(
      BroadcastTo(Trailing(holds, value.rank() - holds.rank()), value.shape()), value,
      MakeError(ErrorKind::kLinAlg, otherwise));
}

Tensor Zeros(const Tensor& a, const Extents& part, Dtype dtype) {
  return Full(a.graph(), Joined(BatchOf(a), part), 0, dtype);
}

Tensor Identities(const Tensor& a, int64_t rows, int64_t columns) {
  return Identity(a.graph(), Joined(BatchOf(a), {rows, columns}), a.dtype());
}

// Whether each matrix's LU factors mean nothing. cuSOLVER passes over NaN, and takes NaN for a zero
// pivot, where LAPACK lets it spread.
Tensor IsSpoilt(const Tensor& a, const Tensor& info) {
  return Any(IsNan(a), MatrixAxes(a)) | (NotEqual(info, 0) & ~AllFinite(a));
}

// An iterative solver may never end once it meets NaN. So it gets zeros in place of a matrix that
// is not finite, and the others scaled, exactly, to where nothing overflows.
class TamedMatrices {
 public:
  TamedMatrices(const Tensor& a, const char* not_finite, const char* not_converged)
      : not_finite_(not_finite), not_converged_(not_converged) {
    CheckSize(Rows(a), Columns(a), kMaxIterativeSide);
    Tensor parts = Magnitude(RealPart(a));
    if (IsComplex(a.dtype())) parts = Apply("maximum", {parts, Magnitude(Apply("imag", {a}))});
    const Tensor largest = Max(parts, MatrixAxes(a));
    finite_ = Apply("isfinite", {largest});
    const int limit = largest.dtype() == Dtype::kFloat32 ? 120 : 1000;
    const Tensor exponent = Apply("floor", {Apply("log2", {Where(finite_, largest, 1)})});
    scale_ = Apply("exp2", {Clamp(exponent, -limit, limit)});
    matrices =
        Transposed(Where(Trailing(finite_, 2), Scaled(Transposed(a), Trailing(1 / scale_, 2)), 0));
  }

  Tensor Vectors(const Tensor& x, const Tensor& info) const {
    return Provided(Equal(info, 0), Provided(finite_, x, not_finite_), not_converged_);
  }
  Tensor Values(const Tensor& x, const Tensor& info) const {
    return Vectors(Scaled(x, Trailing(scale_, 1)), info);
  }

  Tensor matrices;

 private:
  Tensor finite_;
  Tensor scale_;
  const char* not_finite_;
  const char* not_converged_;
};

// The eigenvectors of a real matrix. For a conjugate pair, the value with the positive imaginary
// part comes first; its column has the vector's real part, and the next column the imaginary part.
Tensor JoinPairs(const Tensor& values, const Tensor& columns) {
  const int last = columns.rank() - 1;
  const auto rotated = [&](int64_t by) {
    return columns.graph().Concat(
        std::array{Narrow(columns, last, by, Columns(columns) - by), Narrow(columns, last, 0, by)},
        last);
  };
  const Tensor imaginary = InsertAxis(Apply("imag", {values}), last - 1);
  const Tensor first = Less(0, imaginary), second = Less(imaginary, 0);
  return FromParts(Where(second, rotated(Columns(columns) - 1), columns),
                   Where(first, rotated(1), Where(second, -columns, 0)));
}

Eigenpairs FindEigenpairs(Routine routine, const Tensor& a, Dtype values, bool vectors) {
  const int64_t n = Rows(a);
  if (a.size() == 0) return {Zeros(a, {n}, values), a};
  const TamedMatrices tamed(a, "a matrix with NaN or infinity has no eigenvalues",
                            "the eigenvalues did not converge");
  std::vector<TensorSpec> specs = {{values, {n}}, {kInfo, {}}};
  if (vectors) specs.push_back({a.dtype(), {n, n}});
  const std::vector<Tensor> found = Factorize(routine, BatchOf(a), {tamed.matrices}, specs);
  // Scaling could flush a pair's imaginary parts to zero, so the pairs are joined first.
  Tensor columns = vectors ? found[2] : Tensor();
  if (vectors && IsComplex(values) && !IsComplex(a.dtype())) columns = JoinPairs(found[0], columns);
  return {tamed.Values(found[0], found[1]), vectors ? tamed.Vectors(columns, found[1]) : columns};
}

}  // namespace

Tensor AllFinite(const Tensor& a) { return All(Apply("isfinite", {a}), MatrixAxes(a)); }

Tensor Cholesky(const Tensor& a) {
  if (a.size() == 0) return a;
  const int64_t n = Rows(a);
  CheckSize(n, n, kMaxDirectSide);
  const std::vector<Tensor> found =
      Factorize(CholeskyFactor(), BatchOf(a), {a}, {{a.dtype(), {n, n}}, {kInfo, {}}});
  // The libraries differ in whether they stop at NaN. NumPy lets it spread, so only the rows before
  // the first one that is not finite have to succeed.
  Graph& graph = a.graph();
  const Tensor rows = graph.Iota({n}), row_of = graph.Iota({n, 1});
  const Tensor sound = Min(Where(Apply("isfinite", {LowerTriangle(a)}), n, row_of), MatrixAxes(a));
  const Tensor done = Where(Equal(found[1], 0), n, found[1] - 1);
  const Tensor positive = Less(0, RealPart(Diagonal(found[0])));
  const Tensor succeeded =
      LessEqual(sound, done) &
      All(positive | LessEqual(Trailing(sound, 1), rows), std::array{a.rank() - 2});
  const Tensor factor =
      Where(Less(row_of, Trailing(done, 2)), found[0], std::numeric_limits<double>::quiet_NaN());
  return Provided(succeeded, LowerTriangle(factor), "the matrix is not positive definite");
}

Tensor Solution::Checked() const { return Provided(regular, x, "the matrix is singular"); }

Solution Solve(const Tensor& a, const Tensor& b) {
  const Extents batch = BroadcastShapes(BatchOf(a), BatchOf(b));
  const int64_t n = Rows(a);
  const Tensor sides = BroadcastTo(b, Joined(batch, {n, Columns(b)}));
  if (sides.size() == 0) return {sides, Full(a.graph(), {}, true, Dtype::kBool)};
  CheckSize(n, n, kMaxDirectSide);
  CheckSize(n, Columns(b), kMaxDirectSide);
  // One matrix is factorised once, for all of the batch's columns.
  if (!batch.empty() && a.size() == n * n && sides.size() <= kMaxFactorElements) {
    const Solution all = Solve(Reshape(a, {n, n}), Transposed(Reshape(Transposed(sides), {-1, n})));
    return {Transposed(Reshape(Transposed(all.x), Transposed(sides).shape())), all.regular};
  }
  const std::vector<Tensor> found =
      Factorize(LuFactor(), batch, {BroadcastTo(a, Joined(batch, {n, n})), sides},
                {{a.dtype(), {n, n}}, {kInfo, {n}}, {kInfo, {}}, {a.dtype(), {n, Columns(b)}}});
  const Tensor spoilt = IsSpoilt(a, found[2]);
  return {Where(Trailing(spoilt, 2), kNan, found[3]), Trailing(Equal(found[2], 0) | spoilt, 2)};
}

Solution Invert(const Tensor& a) { return Solve(a, Identities(a, Rows(a), Rows(a))); }

Determinant DeterminantOf(const Tensor& a) {
  const Dtype wide = DoubleDtype(a.dtype());
  if (a.size() == 0) return {Zeros(a, {}, wide) + 1, Zeros(a, {}, Dtype::kFloat64)};
  const int64_t n = Rows(a);
  CheckSize(n, n, kMaxDirectSide);
  const std::vector<Tensor> found =
      Factorize(LuFactor(), BatchOf(a), {a}, {{a.dtype(), {n, n}}, {kInfo, {n}}, {kInfo, {}}});
  const std::array last = {a.rank() - 2};
  const Tensor diagonal = Cast(Diagonal(found[0]), wide);
  const Tensor unit = Apply("sign", {diagonal});
  const Tensor swapped = NotEqual(found[1], a.graph().Iota({n}) + 1);
  const Tensor regular = Equal(found[2], 0);
  const Tensor sign = Where(regular, Prod(Where(swapped, -unit, unit), last), 0);
  const Tensor size = Where(regular, Sum(Apply("log", {Magnitude(diagonal)}), last),
                            -std::numeric_limits<double>::infinity());
  // An infinite element cannot give a finite determinant.
  const Tensor spoilt = IsSpoilt(a, found[2]) | (~AllFinite(a) & Apply("isfinite", {size}));
  return {Where(spoilt, kNan, sign), Where(spoilt, kNan, size)};
}

Eigenpairs Eigh(const Tensor& a, bool vectors) {
  Tensor lower = LowerTriangle(a);
  // LAPACK takes the diagonal to be real.
  if (IsComplex(a.dtype()))
    lower = Where(Identity(a.graph(), a.shape(), Dtype::kBool), RealPart(a), lower);
  return FindEigenpairs(HermitianEigen(), lower, PartType(a.dtype()), vectors);
}

Eigenpairs Eig(const Tensor& a, bool vectors) {
  const Dtype complex = ComplexDtype(a.dtype());
  return FindEigenpairs(GeneralEigen(), a.size() == 0 ? Cast(a, complex) : a, complex, vectors);
}

QrResult Qr(const Tensor& a, Factors factors) {
  const int64_t m = Rows(a), n = Columns(a), k = std::min(m, n);
  const int64_t columns = factors == Factors::kFull ? m : k;
  if (a.size() == 0) return {Identities(a, m, columns), a, Zeros(a, {k}, a.dtype())};
  CheckSize(m, std::max(n, columns), kMaxDirectSide);
  std::vector<TensorSpec> specs = {{a.dtype(), {m, n}}, {a.dtype(), {k}}};
  if (factors != Factors::kNone) specs.push_back({a.dtype(), {m, columns}});
  std::vector<Tensor> found = Factorize(QrFactor(), BatchOf(a), {a}, specs);
  found.resize(3);
  return {found[2], found[0], found[1]};
}

SvdResult Svd(const Tensor& a, Factors factors) {
  const int64_t m = Rows(a), n = Columns(a);
  if (m < n) {
    const SvdResult other = Svd(Transposed(a), factors);
    if (factors == Factors::kNone) return {.s = other.s};
    return {Transposed(other.vh), other.s, Transposed(other.u)};
  }
  const int64_t columns = factors == Factors::kFull ? m : n;
  if (a.size() == 0)
    return {Identities(a, m, columns), Zeros(a, {n}, PartType(a.dtype())), Identities(a, n, n)};
  CheckSize(m, columns, kMaxDirectSide);
  const TamedMatrices tamed(a, "a matrix with NaN or infinity has no singular values",
                            "the SVD did not converge");
  std::vector<TensorSpec> specs = {{PartType(a.dtype()), {n}}, {kInfo, {}}};
  if (factors != Factors::kNone)
    specs.insert(specs.end(), {{a.dtype(), {m, columns}}, {a.dtype(), {n, n}}});
  const std::vector<Tensor> found =
      Factorize(SingularValues(), BatchOf(a), {tamed.matrices}, specs);
  const Tensor& info = found[1];
  if (factors == Factors::kNone) return {.s = tamed.Values(found[0], info)};
  return {tamed.Vectors(found[2], info), tamed.Values(found[0], info),
          tamed.Vectors(found[3], info)};
}

}  // namespace gpuferry::server::linalg
