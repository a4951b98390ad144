#pragma once

// The primitives that are not loops. Each backend implements all of them. Results are always in C
// order, and so are inputs unless it says otherwise. No extent is 0.

#include <cstdint>
#include <variant>

#include "server/expr/loop.h"

namespace gpuferry::server {

// Running sums or products along the middle axis of (outer, length, inner), in an order that
// depends only on that shape. The dtype is int64, uint64, float32, float64 or complex; float32 and
// complex64 accumulate in double precision. If there is a second input, of bool, the total starts
// afresh at each true element.
struct Scan {
  static constexpr char kName[] = "scan";
  Combine combine;  // kSum or kProduct
};

// Sorts each row of (rows, length), of uint32 or uint64, stably and in ascending order.
struct Sort {
  static constexpr char kName[] = "sort";
  bool indices;  // gives the int64 positions within each row, instead of the keys
};

// The rest go to libraries, and take float32, float64, complex64 or complex128.

// (batch, m, k) times (batch, k, n). An input is any view that MatrixView accepts.
struct MatrixProduct {
  static constexpr char kName[] = "matmul";
};

// Unscaled, over all axes of (batch, ...) but the first; there are 1 to 3 of them. A real input
// gives n / 2 + 1 elements along the last axis, and a real result takes as many, and spoils them.
struct FourierTransform {
  static constexpr char kName[] = "fft";
  bool inverse;
};

// The factorisations see matrices as LAPACK does, by columns: a batch of m x n matrices has the
// shape (batch, n, m). `info` is LAPACK's, as int32 of shape (batch), and k is the lesser of m and
// n.

// Reads the lower triangle. Gives L, with the input's other triangle, and info.
struct CholeskyFactor {
  static constexpr char kName[] = "cholesky";
};

// Gives L and U of a square matrix in one, LAPACK's int32 pivots, and info. A second input holds
// right-hand sides, whose solutions are a fourth result.
struct LuFactor {
  static constexpr char kName[] = "lu";
};

// Gives R, above the reflectors, and their k factors. A third result gets the first columns of Q,
// at least k.
struct QrFactor {
  static constexpr char kName[] = "qr";
};

// The inputs of these three are finite.

// Reads the lower triangle. Gives the eigenvalues in ascending order, info, and optionally the
// vectors.
struct HermitianEigen {
  static constexpr char kName[] = "eigh";
};

// Gives complex eigenvalues, info, and optionally the right vectors. Those have the input's dtype:
// a real matrix has a conjugate pair's real and imaginary parts in two columns.
struct GeneralEigen {
  static constexpr char kName[] = "eig";
};

// For m >= n. Gives the singular values in descending order, info, and optionally n or m columns of
// U, and the conjugate transpose of V.
struct SingularValues {
  static constexpr char kName[] = "svd";
};

using Routine = std::variant<Scan, Sort, MatrixProduct, FourierTransform, CholeskyFactor, LuFactor,
                             QrFactor, HermitianEigen, GeneralEigen, SingularValues>;

}  // namespace gpuferry::server
