// numpy.linalg, apart from the products.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include "absl/strings/str_cat.h"

#include "server/expr/functions/linalg/factorizations.h"
#include "server/expr/functions/linalg/matrices.h"
#include "server/expr/functions/linalg/norms.h"
#include "server/expr/functions/reductions.h"
#include "server/expr/functions/tables.h"

namespace gpuferry::server {
namespace linalg {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor Matrices(const Argument& x) {
  Tensor tensor = x.AsTensor();
  if (tensor.rank() < 2)
    x.Refuse(ErrorKind::kLinAlg, "the shape " + Format(tensor.shape()) + " has fewer than 2 axes");
  return tensor;
}

Tensor Squares(const Argument& x) {
  Tensor tensor = Matrices(x);
  if (Rows(tensor) != Columns(tensor)) {
    x.Refuse(ErrorKind::kLinAlg,
             "the last 2 axes of the shape " + Format(tensor.shape()) + " are not square");
  }
  return tensor;
}

// What decides a rank is computed in double precision, since NumPy's tolerances assume that.
Tensor Widened(const Tensor& x) { return Cast(x, DoubleDtype(x.dtype())); }
std::array<int, 1> LastAxis(const Tensor& x) { return {x.rank() - 1}; }
double LongerSide(const Tensor& x) { return static_cast<double>(std::max(Rows(x), Columns(x))); }

// The whole of each Hermitian matrix, from its lower triangle.
Tensor Mirrored(const Tensor& x) {
  return Where(LowerTriangle(Full(x.graph(), x.shape(), 1, Dtype::kInt8)), x, Adjoint(x));
}

Tensor MaybeHermitian(const Arguments& args) {
  if (args["hermitian"].BoolOr(false)) return Mirrored(Factorizable(Squares(args["a"])));
  return Factorizable(Matrices(args["a"]));
}

// Which of the singular values exceed `relative` times the largest.
Tensor Significant(const Tensor& s, const Term& relative) {
  return Less(Narrow(s, s.rank() - 1, 0, std::min<int64_t>(Columns(s), 1)) * relative, s);
}

// A tolerance for each matrix of a batch.
Term Tolerance(const Argument& given, double otherwise) {
  return given ? Term(Trailing(given.AsTensor(), 1)) : Term(otherwise);
}

// V / S, with zeros for the singular values that are not kept.
Tensor DividedVectors(const SvdResult& svd, const Tensor& kept) {
  const Tensor reciprocals = Where(kept, 1 / svd.s, 0);
  return Adjoint(svd.vh) * InsertAxis(reciprocals, reciprocals.rank() - 1);
}

Object CallCholesky(const Arguments& args) {
  const Tensor a = Factorizable(Squares(args["a"]));
  return args["upper"].BoolOr(false) ? Transposed(Cholesky(Transposed(a))) : Cholesky(a);
}

Tensor SolveFor(const Tensor& matrices, const Tensor& sides) {
  const Tensor a = Factorizable(matrices);
  const Tensor b = Factorizable(sides.rank() == 1 ? Trailing(sides, 1) : sides);
  if (b.rank() == 0 || Rows(b) != Rows(a)) {
    Throw(ErrorKind::kValue,
          absl::StrCat("matrices of shape ", Format(a.shape()), " cannot be solved for the shape ",
                       Format(sides.shape())));
  }
  const Dtype dtype = Promoted({a, b});
  const Tensor x = Solve(Cast(a, dtype), Cast(b, dtype)).Checked();
  return sides.rank() == 1 ? Component(x, 0) : x;
}

Tensor Inverse(const Tensor& a) { return Invert(Factorizable(a)).Checked(); }

Object Det(const Arguments& args) {
  const Tensor a = Factorizable(Squares(args["a"]));
  const Determinant det = DeterminantOf(a);
  return Cast(det.sign * Apply("exp", {det.log_magnitude}), a.dtype());
}

Object Slogdet(const Arguments& args) {
  const Tensor a = Factorizable(Squares(args["a"]));
  const Determinant det = DeterminantOf(a);
  return TupleOf({Cast(det.sign, a.dtype()), Cast(det.log_magnitude, PartType(a.dtype()))},
                 {"sign", "logabsdet"});
}

Eigenpairs CallEigh(const Arguments& args, bool vectors) {
  const Tensor a = Factorizable(Squares(args["a"]));
  const std::string_view triangle = args["UPLO"].OneOf({"L", "U", "l", "u"});
  return Eigh(triangle == "U" || triangle == "u" ? Adjoint(a) : a, vectors);
}

Object Named(const Eigenpairs& pairs) {
  return TupleOf({pairs.values, pairs.vectors}, {"eigenvalues", "eigenvectors"});
}

Object CallQr(const Arguments& args) {
  const std::string_view mode = args["mode"].OneOf({"reduced", "complete", "r", "raw"});
  const Tensor a = Factorizable(Matrices(args["a"]));
  const bool full = mode == "complete";
  const QrResult qr = Qr(a, full                ? Factors::kFull
                            : mode == "reduced" ? Factors::kReduced
                                                : Factors::kNone);
  if (mode == "raw") return TupleOf({Transposed(qr.reflectors), qr.tau});
  const Tensor r =
      UpperTriangle(Narrow(qr.reflectors, a.rank() - 2, 0, full ? Rows(a) : Columns(qr.tau)));
  return mode == "r" ? r : TupleOf({qr.q, r}, {"Q", "R"});
}

Object CallSvd(const Arguments& args) {
  const Tensor a = MaybeHermitian(args);
  if (!args["compute_uv"].BoolOr(true)) return Svd(a, Factors::kNone).s;
  const SvdResult svd =
      Svd(a, args["full_matrices"].BoolOr(true) ? Factors::kFull : Factors::kReduced);
  return TupleOf({svd.u, svd.s, svd.vh}, {"U", "S", "Vh"});
}

Object Pinv(const Arguments& args) {
  if (args["rcond"] && args["rtol"]) args["rtol"].Refuse(ErrorKind::kValue, "rcond is given too");
  const Tensor a = MaybeHermitian(args);
  const SvdResult svd = Svd(Widened(a), Factors::kReduced);
  const Tensor kept = Significant(svd.s, Tolerance(args[args["rcond"] ? "rcond" : "rtol"], 1e-15));
  return Cast(Matmul(DividedVectors(svd, kept), Adjoint(svd.u)), a.dtype());
}

Object MatrixRank(const Arguments& args) {
  if (args["tol"] && args["rtol"]) args["rtol"].Refuse(ErrorKind::kValue, "tol is given too");
  if (const Tensor x = args["a"].AsTensor(); x.rank() < 2) {
    return Cast(Any(NotEqual(x, 0), AxisRange(0, x.rank())), Dtype::kInt64);
  }
  const Tensor a = MaybeHermitian(args);
  const Tensor s = Svd(Widened(a), Factors::kNone).s;
  const Tensor counted =
      args["tol"] ? Less(Tolerance(args["tol"], 0), s)
                  : Significant(s, Tolerance(args["rtol"], LongerSide(a) * EpsilonOf(a.dtype())));
  return Sum(counted, LastAxis(counted));
}

Object Lstsq(const Arguments& args) {
  const Tensor a = Factorizable(args["a"].AsTensor()), sides = Factorizable(args["b"].AsTensor());
  Tensor b = sides.rank() == 1 ? Trailing(sides, 1) : sides;
  if (a.rank() != 2 || b.rank() != 2 || Rows(a) != Rows(b)) {
    Throw(ErrorKind::kLinAlg, absl::StrCat("lstsq takes shapes (m, n) and (m,) or (m, k), not ",
                                           Format(a.shape()), " and ", Format(sides.shape())));
  }
  const Dtype dtype = Promoted({a, b}), real = PartType(dtype);
  b = Widened(b);
  const double epsilon = EpsilonOf(Dtype::kFloat64);
  const double rcond = args["rcond"] ? args["rcond"].AsDouble() : LongerSide(a) * epsilon;
  const SvdResult svd = Svd(Widened(a), Factors::kReduced);
  // LAPACK replaces a tolerance outside (0, 1).
  const Tensor kept = Significant(svd.s, rcond > 0 && rcond < 1 ? rcond : epsilon / 2);
  const Tensor rank = Sum(kept, LastAxis(kept));
  const Tensor x = Matmul(DividedVectors(svd, kept), Matmul(Adjoint(svd.u), b));
  // The residuals' shape depends on the rank.
  const bool determined = Rows(a) > Columns(a) && args.graph.ReadIntegers(rank)[0] == Columns(a);
  const Tensor residuals = determined
                               ? Sum(SquaredMagnitude(Matmul(Widened(a), x) - b), std::array{0})
                               : Full(args.graph, {0}, 0, real);
  return TupleOf({Cast(sides.rank() == 1 ? Component(x, 0) : x, dtype), Cast(residuals, real),
                  Cast(rank, Dtype::kInt32), Cast(svd.s, real)});
}

Object Cond(const Arguments& args) {
  const Argument order = args["p"];
  const bool named = order.object().As<std::string>() != nullptr;
  const double p = named ? 0 : order ? order.AsDouble() : 2;
  const Tensor x = Factorizable(std::abs(p) == 2 ? Matrices(args["x"]) : Squares(args["x"]));
  if (Rows(x) == 0 || Columns(x) == 0)
    args["x"].Refuse(ErrorKind::kLinAlg, "an empty matrix has no condition number");
  const Tensor finite = AllFinite(x);
  const Tensor a = Where(Trailing(finite, 2), Widened(x), 0);
  Tensor ratio;
  if (std::abs(p) == 2) {
    const Tensor s = Svd(a, Factors::kNone).s;
    const Tensor largest = Component(s, 0), smallest = Component(s, Columns(s) - 1);
    ratio = p > 0 ? largest / smallest : smallest / largest;
  } else {
    const Solution inverse = Invert(a);
    const Tensor usable = inverse.regular & Trailing(AllFinite(inverse.x), 2);
    ratio = Where(Component(Component(usable, 0), 0),
                  MatrixNorm(a, order) * MatrixNorm(Where(usable, inverse.x, 0), order), kInfinity);
  }
  const Tensor has_nan = Any(Apply("isnan", {x}), AxisRange(x.rank() - 2, x.rank()));
  ratio = Where(Apply("isnan", {ratio}), kInfinity, ratio);
  return Cast(Where(has_nan, std::numeric_limits<double>::quiet_NaN(), ratio), PartType(x.dtype()));
}

Object MatrixPower(const Arguments& args) {
  Tensor square = Squares(args["a"]);
  const int64_t n = args["n"].AsInt();
  if (n == 0) return Identity(args.graph, square.shape(), square.dtype());
  if (n < 0) square = Inverse(square);
  std::optional<Tensor> result;
  for (uint64_t left = n < 0 ? -static_cast<uint64_t>(n) : n; left > 0; left /= 2) {
    if (left % 2 == 1) result = result ? Matmul(*result, square) : square;
    if (left > 1) square = Matmul(square, square);
  }
  return *result;
}

// Puts back the axes that a norm took away, if `keepdims` asks for that.
Tensor Kept(const Tensor& norm, const Extents& shape, const std::vector<int>& axes,
            const Arguments& args) {
  return args["keepdims"].BoolOr(false) ? Reshape(norm, Collapsed(shape, axes)) : norm;
}

Tensor NormOverTwo(const Tensor& x, const std::vector<int>& axes, const Arguments& args) {
  std::vector<int> order = AxisRange(0, x.rank());
  std::erase_if(order, [&](int axis) { return axis == axes[0] || axis == axes[1]; });
  order.insert(order.end(), axes.begin(), axes.end());
  return Kept(MatrixNorm(x.With(x.layout.Permute(order)), args["ord"]), x.shape(), axes, args);
}

Object CallVectorNorm(const Arguments& args) {
  const Tensor x = Inexact(args["x"].AsTensor());
  const std::vector<int> axes = args["axis"].AsAxes(x.rank());
  return Kept(VectorNorm(x, args["ord"], axes), x.shape(), axes, args);
}

Object CallMatrixNorm(const Arguments& args) {
  const Tensor x = Inexact(args["x"].AsTensor());
  if (x.rank() < 2)
    args["x"].Refuse(ErrorKind::kAxis, "the shape " + Format(x.shape()) + " has fewer than 2 axes");
  return NormOverTwo(x, AxisRange(x.rank() - 2, x.rank()), args);
}

Object Norm(const Arguments& args) {
  const Tensor x = Inexact(args["x"].AsTensor());
  const std::vector<int> axes = args["axis"].AsAxes(x.rank());
  if (axes.size() == 1 || (!args["axis"] && !args["ord"])) return CallVectorNorm(args);
  if (axes.size() != 2)
    args["axis"].Refuse(ErrorKind::kValue,
                        absl::StrCat("a norm is over 1 or 2 axes, not ", axes.size()));
  return NormOverTwo(x, axes, args);
}

constexpr Function kFunctions[] = {
    {"linalg.cholesky", "a|x upper?", CallCholesky},
    {"linalg.solve", "a|x1 b|x2",
     [](const Arguments& args) -> Object {
       return SolveFor(Squares(args["a"]), args["b"].AsTensor());
     }},
    {"linalg.inv", "a|x",
     [](const Arguments& args) -> Object { return Inverse(Squares(args["a"])); }},
    {"linalg.det", "a|x", Det},
    {"linalg.slogdet", "a|x", Slogdet},
    {"linalg.eigh", "a|x UPLO?", [](const Arguments& args) { return Named(CallEigh(args, true)); }},
    {"linalg.eigvalsh", "a|x UPLO?",
     [](const Arguments& args) -> Object { return CallEigh(args, false).values; }},
    {"linalg.eig", "a|x",
     [](const Arguments& args) { return Named(Eig(Factorizable(Squares(args["a"])), true)); }},
    {"linalg.eigvals", "a|x",
     [](const Arguments& args) -> Object {
       return Eig(Factorizable(Squares(args["a"])), false).values;
     }},
    {"linalg.qr", "a|x mode?", CallQr},
    {"linalg.svd", "a|x full_matrices? compute_uv? hermitian?", CallSvd},
    {"linalg.svdvals", "x",
     [](const Arguments& args) -> Object {
       return Svd(Factorizable(Matrices(args["x"])), Factors::kNone).s;
     }},
    {"linalg.pinv", "a|x rcond? hermitian? rtol?", Pinv},
    {"linalg.matrix_rank", "a|A|x tol? hermitian? rtol?", MatrixRank},
    {"linalg.lstsq", "a b rcond?", Lstsq},
    {"linalg.cond", "x p?", Cond},
    {"linalg.matrix_power", "a|x n", MatrixPower},
    {"linalg.norm", "x ord? axis? keepdims?", Norm},
    {"linalg.vector_norm", "x axis? keepdims? ord?", CallVectorNorm},
    {"linalg.matrix_norm", "x keepdims? ord?", CallMatrixNorm},
};

}  // namespace
}  // namespace linalg

std::span<const Function> LinalgFunctions() { return linalg::kFunctions; }

}  // namespace gpuferry::server
