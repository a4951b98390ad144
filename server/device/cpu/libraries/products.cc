#include "server/device/cpu/libraries/openblas.h"
#include "server/device/cpu/libraries/routines.h"
#include "server/device/libraries/product_pieces.h"

namespace gpuferry::server::on_cpu {
namespace {

constexpr int64_t kMultiplicationsPerTask = int64_t{1} << 30;

// Fortran's interface takes everything by address, so it is the same for every dtype.
using Int = const int&;
using GemmFunction = void(const char* op_a, const char* op_b, Int m, Int n, Int k, void* alpha,
                          void* a, Int lda, void* b, Int ldb, void* beta, void* c, Int ldc);
using GemvFunction = void(const char* op_a, Int m, Int n, void* alpha, void* a, Int lda, void* x,
                          Int x_increment, void* beta, void* y, Int y_increment);

int Narrow(int64_t number) { return static_cast<int>(number); }
const char* OpOf(const Gemm::Matrix& matrix) { return matrix.transposed ? "T" : "N"; }

}  // namespace

absl::Status Queue(const MatrixProduct&, const Work& work) {
  GF_ASSIGN_OR_RETURN(auto* const gemm, FindInOpenBlas<GemmFunction>("?gemm_", work.dtype()));
  GF_ASSIGN_OR_RETURN(auto* const gemv, FindInOpenBlas<GemvFunction>("?gemv_", work.dtype()));
  const uint64_t element = SizeOf(work.dtype());
  return ForEachGemm(work.call, kMultiplicationsPerTask, work.workbench, [&](const Gemm& g) {
    return work.enqueue([=] {
      const OpenBlasTurn turn;
      if (g.IsGemv()) {
        gemv(OpOf(g.a), Narrow(g.stored_rows()), Narrow(g.stored_columns()), g.alpha, g.a.data,
             Narrow(g.a.leading), g.b.data, Narrow(g.b_increment()), g.beta, g.c.data, 1);
        return;
      }
      for (int64_t i = 0; i < g.count; ++i) {
        const auto at = [&](const Gemm::Matrix& x) {
          return x.data.bytes + i * x.batch_stride * element;
        };
        gemm(OpOf(g.a), OpOf(g.b), Narrow(g.m), Narrow(g.n), Narrow(g.k), g.alpha, at(g.a),
             Narrow(g.a.leading), at(g.b), Narrow(g.b.leading), g.beta, at(g.c),
             Narrow(g.c.leading));
      }
    });
  });
}

}  // namespace gpuferry::server::on_cpu
