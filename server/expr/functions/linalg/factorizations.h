#pragma once

// The factorisations of batches of matrices, which may be empty. The dtype is float32, float64 or
// complex. What depends on a matrix that cannot be factorised fails when it is fetched.

#include <cstdint>

#include "server/expr/graph/graph.h"

namespace gpuferry::server::linalg {

// One factorisation cannot be cancelled, so its size is limited: the shorter side of a matrix, and
// the elements of that and of each factor.
inline constexpr int64_t kMaxDirectSide = 16384;    // LU, Cholesky and QR
inline constexpr int64_t kMaxIterativeSide = 8192;  // eigenvalues and singular values
inline constexpr int64_t kMaxFactorElements = int64_t{1} << 28;

// These take square matrices.

// Reads the lower triangle.
Tensor Cholesky(const Tensor& a);

struct Solution {
  // Fails where a matrix is singular.
  Tensor Checked() const;

  Tensor x;
  Tensor regular;  // bool, and broadcasts to x
};
// `b` holds matrices of the same dtype, with as many rows. The batches broadcast.
Solution Solve(const Tensor& a, const Tensor& b);
Solution Invert(const Tensor& a);

// In double precision.
struct Determinant {
  Tensor sign;
  Tensor log_magnitude;
};
Determinant DeterminantOf(const Tensor& a);

struct Eigenpairs {
  Tensor values;
  Tensor vectors;  // as columns; null unless asked for
};
// Reads the lower triangle.
Eigenpairs Eigh(const Tensor& a, bool vectors);
Eigenpairs Eig(const Tensor& a, bool vectors);

// These take any matrices.

enum class Factors { kNone, kReduced, kFull };

struct QrResult {
  Tensor q;           // null for kNone
  Tensor reflectors;  // R is their upper triangle.
  Tensor tau;
};
QrResult Qr(const Tensor& a, Factors factors);

struct SvdResult {
  Tensor u;  // null for kNone, as is vh
  Tensor s;
  Tensor vh;
};
SvdResult Svd(const Tensor& a, Factors factors);

// For each matrix.
Tensor AllFinite(const Tensor& a);

}  // namespace gpuferry::server::linalg
