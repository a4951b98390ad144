#include <algorithm>
#include <tuple>

#include "server/device/cuda/libraries/routines.h"
#include "server/device/libraries/product_pieces.h"

namespace gpuferry::server::on_cuda {
namespace {

// 8192 cubed: about 20 ms on an H100.
constexpr int64_t kMultiplicationsPerLaunch = int64_t{1} << 39;

// Most GPUs are far slower in double precision than an H100, whose ratio is 2.
absl::StatusOr<int64_t> MultiplicationsPerLaunch(const Work& work) {
  if (PartType(work.dtype()) != Dtype::kFloat64) return kMultiplicationsPerLaunch;
  int ordinal = 0;
  int ratio = 0;
  GF_RETURN_IF_ERROR(work.context.Call("describing the GPU", cudaGetDevice, &ordinal));
  GF_RETURN_IF_ERROR(work.context.Call("describing the GPU", cudaDeviceGetAttribute, &ratio,
                                       cudaDevAttrSingleToDoublePrecisionPerfRatio, ordinal));
  return kMultiplicationsPerLaunch / std::max(ratio / 2, 1);
}

cublasOperation_t OpOf(const Gemm::Matrix& matrix) {
  return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

absl::StatusOr<HandlePool::Handle> CreateHandle(const Work& work) {
  GF_ASSIGN_OR_RETURN(auto* const destroy,
                      cublas.Find<decltype(cublasDestroy_v2)>("cublasDestroy_v2"));
  cublasHandle_t handle = nullptr;
  GF_RETURN_IF_ERROR(GF_CALL(cublas, cublasCreate_v2, &handle));
  HandlePool::Handle owner(handle, destroy);
  // No TF32, and the same bits each time.
  GF_RETURN_IF_ERROR(GF_CALL(cublas, cublasSetMathMode, handle, CUBLAS_DEFAULT_MATH));
  GF_RETURN_IF_ERROR(GF_CALL(cublas, cublasSetAtomicsMode, handle, CUBLAS_ATOMICS_NOT_ALLOWED));
  return owner;
}

absl::Status Launch(const Work& work, cublasHandle_t handle, const Gemm& g) {
  const auto& [a, b, c] = std::tie(g.a, g.b, g.c);
  if (g.IsGemv()) {
    return GF_CALL_TYPED(cublas, gemv_v2_64, handle, OpOf(a), g.stored_rows(), g.stored_columns(),
                         g.alpha, a.data, a.leading, b.data, g.b_increment(), g.beta, c.data, 1);
  }
  if (g.count == 1) {
    return GF_CALL_TYPED(cublas, gemm_v2_64, handle, OpOf(a), OpOf(b), g.m, g.n, g.k, g.alpha,
                         a.data, a.leading, b.data, b.leading, g.beta, c.data, c.leading);
  }
  return GF_CALL_TYPED(cublas, gemmStridedBatched_64, handle, OpOf(a), OpOf(b), g.m, g.n, g.k,
                       g.alpha, a.data, a.leading, a.batch_stride, b.data, b.leading,
                       b.batch_stride, g.beta, c.data, c.leading, c.batch_stride, g.count);
}

}  // namespace

// The workspace's size affects the choice of kernel, so it depends only on the shapes. NVIDIA
// recommends the upper bound.
absl::StatusOr<Blas> Blas::For(const Work& work) {
  uint64_t bytes = 0;
  for (const RoutineOperand& input : work.call.inputs)
    bytes += input.layout.size() * SizeOf(input.dtype);
  const uint64_t size = std::min(4 * bytes / kMiB + 1, uint64_t{32}) * kMiB;
  GF_ASSIGN_OR_RETURN(const Address workspace, work.Scratch(size));
  return Blas(work, workspace, size);
}

absl::Status Blas::Use(absl::FunctionRef<absl::Status(cublasHandle_t)> use) const {
  const Work& work = work_;
  return work.blas_handles.Use(
      {.stream = work.stream}, [&] { return CreateHandle(work); },
      [&](void* lent) {
        auto* const handle = static_cast<cublasHandle_t>(lent);
        // In this order, since setting the stream resets the workspace.
        GF_RETURN_IF_ERROR(GF_CALL(cublas, cublasSetStream_v2, handle, work.stream));
        GF_RETURN_IF_ERROR(GF_CALL(cublas, cublasSetWorkspace_v2, handle, workspace_, size_));
        return use(handle);
      });
}

absl::Status Queue(const MatrixProduct&, const Work& work) {
  GF_ASSIGN_OR_RETURN(const Blas blas, Blas::For(work));
  GF_ASSIGN_OR_RETURN(const int64_t budget, MultiplicationsPerLaunch(work));
  return ForEachGemm(work.call, budget, work.workbench, [&](const Gemm& gemm) {
    return blas.Use([&](cublasHandle_t handle) { return Launch(work, handle, gemm); });
  });
}

}  // namespace gpuferry::server::on_cuda
