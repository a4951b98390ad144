#pragma once

#include <cstdint>

#include "server/device/libraries/operands.h"

namespace gpuferry::server {

// c = op(a) op(b) + beta c for each of `count` matrices, in BLAS's terms: they lie by columns, and
// c is m x n. Every extent and leading dimension fits 32 bits.
struct Gemm {
  struct Matrix {
    Address data;
    bool transposed;
    int64_t leading;
    int64_t batch_stride;  // in elements
  };

  // If so, n is 1, and gemv computes it.
  bool IsGemv() const { return n == 1 && count == 1; }
  // The rest of gemv's arguments; those of c are 1.
  int64_t stored_rows() const { return a.transposed ? k : m; }
  int64_t stored_columns() const { return a.transposed ? m : k; }
  int64_t b_increment() const { return b.transposed ? b.leading : 1; }

  int64_t m, n, k, count;
  Matrix a, b, c;
  Address alpha, beta;  // constants on the host
};

// Cuts a MatrixProduct into pieces of up to `budget` real multiplications, and yields between them.
// The cuts depend only on the shapes and the dtype.
absl::Status ForEachGemm(const RoutineCall& call, int64_t budget, Workbench& workbench,
                         absl::FunctionRef<absl::Status(const Gemm&)> run);

}  // namespace gpuferry::server
