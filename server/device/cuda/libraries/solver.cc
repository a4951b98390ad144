#include "server/device/cuda/libraries/solver.h"

#include <memory>
#include <vector>

namespace gpuferry::server::on_cuda {
namespace {

// Factorising this much can take minutes on a small GPU. The watchdog would take an ordinary wait
// for that to be a hang, so it is awaited here.
constexpr uint64_t kSlowMatrixBytes = 64 * kMiB;

struct Handles {
  std::shared_ptr<cusolverDnContext> solver;
  std::shared_ptr<cusolverDnParams> params;
};

absl::StatusOr<HandlePool::Handle> CreateHandles(const Work& work) {
  GF_ASSIGN_OR_RETURN(auto* const destroy,
                      cusolverDn.Find<decltype(cusolverDnDestroy)>("cusolverDnDestroy"));
  GF_ASSIGN_OR_RETURN(
      auto* const destroy_params,
      cusolverDn.Find<decltype(cusolverDnDestroyParams)>("cusolverDnDestroyParams"));
  auto handles = std::make_shared<Handles>();
  cusolverDnHandle_t solver = nullptr;
  GF_RETURN_IF_ERROR(GF_CALL(cusolverDn, cusolverDnCreate, &solver));
  handles->solver.reset(solver, destroy);
  cusolverDnParams_t params = nullptr;
  GF_RETURN_IF_ERROR(GF_CALL(cusolverDn, cusolverDnCreateParams, &params));
  handles->params.reset(params, destroy_params);
  GF_RETURN_IF_ERROR(
      GF_CALL(cusolverDn, cusolverDnSetDeterministicMode, solver, CUSOLVER_DETERMINISTIC_RESULTS));
  return handles;
}

}  // namespace

absl::Status ClearResults(const Work& work) {
  for (const RoutineOperand& operand : work.call.results) {
    const Batch result(operand);
    GF_RETURN_IF_ERROR(work.Clear(result.data, result.count * result.part_bytes));
  }
  return absl::OkStatus();
}

absl::Status Solver::ForEachPiece(const Work& work, int64_t step,
                                  absl::FunctionRef<absl::Status(Solver&, int64_t, int)> factor) {
  GF_RETURN_IF_ERROR(ClearResults(work));
  Solver solver(work);
  const int64_t matrices = work.call.inputs[0].layout.shape[0];
  const bool slow = Batch(work.call.inputs[0]).part_bytes >= kSlowMatrixBytes;
  return InPieces(matrices, step, work.workbench, [&](int64_t first, int64_t count) {
    GF_RETURN_IF_ERROR(work.solver_handles.Use(
        {.stream = work.stream}, [&] { return CreateHandles(work); },
        [&](void* lent) {
          solver.handle = static_cast<Handles*>(lent)->solver.get();
          solver.params = static_cast<Handles*>(lent)->params.get();
          GF_RETURN_IF_ERROR(GF_CALL(cusolverDn, cusolverDnSetStream, solver.handle, work.stream));
          return factor(solver, first, static_cast<int>(count));
        }));
    return slow ? work.context.Call("work on the GPU", cudaStreamSynchronize, work.stream)
                : absl::OkStatus();
  });
}

absl::Status Solver::WithElements(absl::FunctionRef<absl::Status(int*)> query,
                                  absl::FunctionRef<absl::Status(Address, int)> run) {
  int size = 0;
  GF_RETURN_IF_ERROR(query(&size));
  if (size < 0) {
    return absl::ResourceExhaustedError(
        "the matrix needs a larger workspace than cuSOLVER can count");
  }
  const uint64_t bytes = size * SizeOf(work_.dtype());
  GF_RETURN_IF_ERROR(area_.Reserve(work_, bytes));
  GF_RETURN_IF_ERROR(work_.Clear(area_.data, bytes));
  return run(area_.data, size);
}

absl::Status Solver::WithBytes(absl::FunctionRef<absl::Status(size_t*, size_t*)> query,
                               absl::FunctionRef<absl::Status(const Workspace&)> run) {
  size_t device_bytes = 0;
  size_t host_bytes = 0;
  GF_RETURN_IF_ERROR(query(&device_bytes, &host_bytes));
  GF_RETURN_IF_ERROR(area_.Reserve(work_, device_bytes));
  GF_RETURN_IF_ERROR(work_.Clear(area_.data, device_bytes));
  std::vector<std::byte> host(host_bytes);
  absl::Status status = run({area_.data, device_bytes, host.data(), host_bytes});
  // Queued work may use the host's part.
  if (host_bytes > 0)
    status.Update(work_.context.Call("work on the GPU", cudaStreamSynchronize, work_.stream));
  return status;
}

}  // namespace gpuferry::server::on_cuda
