#include "server/device/cuda/expression_kernel.h"

#include <algorithm>
#include <array>
#include <bit>

#include "gpuferry/base/status_macros.h"
#include "server/device/cuda/codegen.h"
#include "server/device/cuda/cuda_stream.h"
#include "server/device/cuda/kernels.h"

namespace gpuferry::server {
namespace {

// As in expression_loops.h. A kernel declares only the scalars that it uses, and one spare.
struct Parameters {
  uint64_t count;
  uint64_t vectors;
  void* output;
  std::array<const void*, kMaxArrays> inputs;
  std::array<uint64_t, kMaxScalars + 1> scalars;
};

struct Module {
  std::string code;  // The driver may read it again for as long as the library is loaded.
  CudaOwner<cudaLibrary_t, cudaLibraryUnload> library;
  cudaKernel_t kernel = nullptr;
};

bool IsAligned(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer) % 16 == 0; }

}  // namespace

absl::StatusOr<std::shared_ptr<const Kernel>> LoadExpression(CudaContext& context,
                                                             const Program& program,
                                                             int architecture) {
  constexpr char kWhat[] = "loading a kernel";
  GF_ASSIGN_OR_RETURN(std::string code, CompileProgram(program, architecture));
  const auto module = std::make_shared<Module>(Module{std::move(code), {nullptr, {&context}}});
  cudaLibrary_t library = nullptr;
  GF_RETURN_IF_ERROR(context.Call(kWhat, [&] {
    return cudaLibraryLoadData(&library, module->code.data(), nullptr, nullptr, 0, nullptr, nullptr,
                               0);
  }));
  module->library.reset(library);
  GF_RETURN_IF_ERROR(
      context.Call(kWhat, cudaLibraryGetKernel, &module->kernel, library, kKernelName));
  // Loading is lazy, and this makes it happen now instead of in the first launch.
  cudaFuncAttributes attributes{};
  GF_RETURN_IF_ERROR(
      context.Call(kWhat, [&] { return cudaFuncGetAttributes(&attributes, module->kernel); }));

  const size_t width = VectorWidth(program);
  const bool reduces = program.reduction != Reduction::kNone;
  auto kernel = std::make_shared<CudaKernel>([=](const KernelArgs& args, cudaStream_t stream) {
    const bool aligned =
        std::ranges::all_of(args.inputs, IsAligned) && (reduces || IsAligned(args.output));
    Parameters parameters = {args.count, aligned ? args.count / width : 0, args.output};
    std::ranges::copy(args.inputs, parameters.inputs.begin());
    std::ranges::copy(args.scalars, parameters.scalars.begin());
    const uint64_t items = aligned ? (args.count - 1) / width + 1 : args.count;
    const unsigned blocks = reduces ? PartialsFor(args) : BlocksFor(items, MaxBlocks(args));
    void* pointers[] = {&parameters};
    return cudaLaunchKernel(module->kernel, dim3(blocks), dim3(kBlockThreads), pointers, 0, stream);
  });
  kernel->max_elements = std::min(kGiB, std::bit_floor(8 * kGiB / program.instructions.size()));
  return kernel;
}

}  // namespace gpuferry::server
