#include "server/device/cuda/routines/scan.h"

#include <algorithm>
#include <bit>

#include "gpuferry/base/status_macros.h"
#include "server/device/cuda/kernels.h"
#include "server/device/cuda/routines/scan_kernels.h"

namespace gpuferry::server::on_cuda {
namespace {

constexpr int64_t kEnoughThreads = 1 << 16;
constexpr int64_t kStepsInChunk = 64;
constexpr int64_t kMaxStepsWithoutChunks = 1 << 13;
constexpr int64_t kElementsInLaunch = 1 << 29;

int64_t DivideUp(int64_t count, int64_t by) { return (count + by - 1) / by; }

// Of the least power of 2 that reaches `count`, up to `most`.
int BitsFor(int64_t count, int most) {
  return std::min<int>(std::bit_width<uint64_t>(count - 1), most);
}

ScanType TypeOf(Dtype dtype) {
  if (IsComplex(dtype))
    return dtype == Dtype::kComplex64 ? ScanType::kComplex64 : ScanType::kComplex128;
  if (IsFloat(dtype)) return dtype == Dtype::kFloat32 ? ScanType::kFloat32 : ScanType::kFloat64;
  return ScanType::kInteger;
}

Dtype TotalType(Dtype dtype) {
  return IsComplex(dtype) ? Dtype::kComplex128 : IsFloat(dtype) ? Dtype::kFloat64 : dtype;
}

// Long rows take three rounds: each chunk's total, a scan of those, and then the chunks. Nothing
// depends on timing, so the order is always the same.
struct Scanner {
  // The output may be the input.
  absl::Status Run(Dtype dtype, const void* input, const uint8_t* restarts, void* output,
                   int64_t length) {
    ScanPass pass = {.input = input, .restarts = restarts, .length = length, .inner = inner};
    pass.column_bits = BitsFor(inner, 5);
    pass.lane_bits = BitsFor(DivideUp(length, 4), 5 - pass.column_bits);
    pass.bands = DivideUp(inner, 1 << pass.column_bits);
    const int64_t steps = DivideUp(length, 1 << pass.lane_bits);
    const bool whole =
        steps <= kStepsInChunk ||
        (steps <= kMaxStepsWithoutChunks && outer * inner << pass.lane_bits >= kEnoughThreads);
    pass.chunk = whole ? length : kStepsInChunk << pass.lane_bits;
    pass.chunks = DivideUp(length, pass.chunk);
    if (!whole) {
      const int64_t count = outer * pass.chunks * inner;
      const uint64_t bytes = count * SizeOf(TotalType(dtype));
      GF_ASSIGN_OR_RETURN(std::byte * totals, workbench.Scratch(bytes + count));
      pass.totals = totals;
      if (restarts != nullptr) pass.total_restarts = reinterpret_cast<uint8_t*>(totals + bytes);
      GF_RETURN_IF_ERROR(Launch(dtype, pass));
      GF_RETURN_IF_ERROR(Run(TotalType(dtype), totals, pass.total_restarts, totals, pass.chunks));
    }
    pass.output = output;
    return Launch(dtype, pass);
  }

  absl::Status Launch(Dtype dtype, ScanPass pass) {
    const int64_t teams = outer * pass.chunks * pass.bands;
    const int64_t in_launch = kElementsInLaunch / (pass.chunk << pass.column_bits);
    for (pass.first_team = 0; pass.first_team < teams; pass.first_team = pass.end_team) {
      if (pass.first_team > 0) GF_RETURN_IF_ERROR(workbench.Yield());
      pass.end_team = std::min(teams, pass.first_team + in_launch);
      const int64_t threads = (pass.end_team - pass.first_team)
                              << (pass.column_bits + pass.lane_bits);
      void* pointers[] = {&pass};
      GF_RETURN_IF_ERROR(context.Call("a scan", [&] {
        return cudaLaunchKernel(ScanKernel(TypeOf(dtype), product),
                                dim3(DivideUp(threads, kBlockThreads)), dim3(kBlockThreads),
                                pointers, 0, stream);
      }));
    }
    return absl::OkStatus();
  }

  CudaContext& context;
  cudaStream_t stream;
  Workbench& workbench;
  bool product;
  int64_t outer;
  int64_t inner;
};

const std::byte* StartOf(const RoutineOperand& operand) {
  return operand.data + operand.layout.offset * SizeOf(operand.dtype);
}

}  // namespace

absl::Status RunScan(CudaContext& context, const RoutineCall& call, cudaStream_t stream,
                     Workbench& workbench) {
  const RoutineOperand& input = call.inputs[0];
  const Extents& shape = input.layout.shape;
  const std::byte* restarts = call.inputs.size() > 1 ? StartOf(call.inputs[1]) : nullptr;
  const bool product = std::get<Scan>(call.routine).combine == Combine::kProduct;
  return Scanner{context, stream, workbench, product, shape[0], shape[2]}.Run(
      input.dtype, StartOf(input), reinterpret_cast<const uint8_t*>(restarts), call.results[0].data,
      shape[1]);
}

absl::Status WarmUpScan(CudaContext& context) {
  for (const ScanType type : {ScanType::kInteger, ScanType::kFloat32, ScanType::kFloat64,
                              ScanType::kComplex64, ScanType::kComplex128}) {
    for (const bool product : {false, true}) {
      cudaFuncAttributes attributes{};
      GF_RETURN_IF_ERROR(context.Call("loading a kernel", [&] {
        return cudaFuncGetAttributes(&attributes, ScanKernel(type, product));
      }));
    }
  }
  return absl::OkStatus();
}

}  // namespace gpuferry::server::on_cuda
