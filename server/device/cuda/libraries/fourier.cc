#include <cufftXt.h>

#include <memory>
#include <vector>

#include "server/device/cuda/libraries/routines.h"

namespace gpuferry::server::on_cuda {
namespace {

constexpr int64_t kElementsPerLaunch = int64_t{1} << 28;
constexpr int64_t kTableBytesPerWeight = 16 * kMiB;

struct Plan {
  explicit Plan(decltype(cufftDestroy)* destroy, cufftHandle handle)
      : destroy(destroy), handle(handle) {}
  Plan(const Plan&) = delete;
  ~Plan() { destroy(handle); }

  decltype(cufftDestroy)* destroy;
  cufftHandle handle;
  size_t work_bytes = 0;
};

// A length with a large prime factor takes Bluestein's algorithm, whose plan holds tables of a few
// times that length.
int64_t TableBytes(const Extents& lengths) {
  int64_t bytes = 0;
  for (const int64_t length : lengths) {
    int64_t rest = length;
    for (const int prime : {2, 3, 5, 7}) {
      while (rest % prime == 0) rest /= prime;
    }
    if (rest > 1) bytes += length * 64;
  }
  return bytes;
}

absl::StatusOr<HandlePool::Handle> CreatePlan(const Work& work, const Extents& lengths,
                                              int64_t count) {
  GF_ASSIGN_OR_RETURN(auto* const destroy, cufft.Find<decltype(cufftDestroy)>("cufftDestroy"));
  cufftHandle handle = 0;
  GF_RETURN_IF_ERROR(GF_CALL(cufft, cufftCreate, &handle));
  auto plan = std::make_shared<Plan>(destroy, handle);
  GF_RETURN_IF_ERROR(GF_CALL(cufft, cufftSetAutoAllocation, handle, 0));
  std::vector<long long> sizes(lengths.begin(), lengths.end());
  const Dtype from = work.dtype(), to = work.call.results[0].dtype;
  // With no embedding, both sides are dense, and the strides and distances are ignored.
  GF_RETURN_IF_ERROR(GF_CALL(cufft, cufftXtMakePlanMany, handle, static_cast<int>(sizes.size()),
                             sizes.data(), nullptr, 1, 1, CudaType(from), nullptr, 1, 1,
                             CudaType(to), count, &plan->work_bytes,
                             CudaType(IsComplex(from) ? from : to)));
  return plan;
}

}  // namespace

absl::Status Queue(const FourierTransform& transform, const Work& work) {
  const RoutineOperand& input = work.call.inputs[0];
  const RoutineOperand& result = work.call.results[0];
  const Extents& shape = (IsComplex(result.dtype) ? input : result).layout.shape;
  const Extents lengths(shape.begin() + 1, shape.end());
  const Batch from(input), to(result);
  // Even real numbers have to be aligned as complex ones are, so each piece has an even count.
  const int64_t step = std::max<int64_t>(kElementsPerLaunch / CountOf(lengths) / 2, 1) * 2;
  const bool misaligned = reinterpret_cast<uintptr_t>(from.data) % SizeOf(result.dtype) != 0;
  Address copy;
  if (misaligned) {
    GF_ASSIGN_OR_RETURN(copy, work.Scratch(std::min(step, from.count) * from.part_bytes));
  }

  // cuFFT allocates the tables itself. A plan with small ones takes the place of several others.
  // One with large ones is not kept, and an equal amount of scratch memory pays for them meanwhile.
  const int64_t table_bytes = TableBytes(lengths);
  const int weight = static_cast<int>(table_bytes / kTableBytesPerWeight + 1);
  if (weight > kMaxPlans) GF_RETURN_IF_ERROR(work.Scratch(table_bytes).status());

  Area area;
  return InPieces(from.count, step, work.workbench, [&](int64_t first, int64_t count) {
    Address source = from[first];
    if (copy.bytes != nullptr) {
      GF_RETURN_IF_ERROR(work.Copy(copy, source, count * from.part_bytes));
      source = copy;
    }
    Extents key = lengths;
    key.insert(key.end(), {count, static_cast<int>(input.dtype), static_cast<int>(result.dtype)});
    return work.plans.Use(
        {key, weight, work.stream}, [&] { return CreatePlan(work, lengths, count); },
        [&](void* lent) {
          const Plan& plan = *static_cast<Plan*>(lent);
          GF_RETURN_IF_ERROR(area.Reserve(work, plan.work_bytes));
          GF_RETURN_IF_ERROR(GF_CALL(cufft, cufftSetStream, plan.handle, work.stream));
          GF_RETURN_IF_ERROR(GF_CALL(cufft, cufftSetWorkArea, plan.handle, area.data));
          return GF_CALL(cufft, cufftXtExec, plan.handle, source, to[first],
                         transform.inverse ? CUFFT_INVERSE : CUFFT_FORWARD);
        });
  });
}

}  // namespace gpuferry::server::on_cuda
