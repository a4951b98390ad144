#include "server/device/cuda/loops/loop_runner.h"

#include <algorithm>
#include <bit>

#include "gpuferry/base/status_macros.h"
#include "server/device/cuda/cuda_stream.h"
#include "server/device/cuda/loops/launches.h"

namespace gpuferry::server::loops {
namespace {

LoopCall CallOf(const Loop& loop, const KernelArgs& args) {
  const bool reduces = loop.outputs[0].kind == LoopOutput::kReduce;
  LoopCall call = {.loop = loop,
                   .extents = {static_cast<int64_t>(args.count)},
                   .reduced_axes = reduces ? 1 : 0,
                   .scalars = args.scalars};
  call.operands.reserve(args.inputs.size() + 1);
  for (const std::byte* input : args.inputs)
    call.operands.push_back({.data = const_cast<std::byte*>(input), .strides = {1}});
  call.operands.push_back({.data = args.output, .strides = {reduces ? 0 : 1}});
  return call;
}

}  // namespace

Loop LoopOf(const Program& program) {
  const Reduction reduction = program.reduction;
  return {program.instructions,
          {{.kind = reduction == Reduction::kNone ? LoopOutput::kStore : LoopOutput::kReduce,
            .dtype = program.OutputType(),
            .operand = static_cast<uint16_t>(program.inputs.size()),
            .value = program.result,
            .combine = reduction == Reduction::kMin   ? Combine::kMin
                       : reduction == Reduction::kMax ? Combine::kMax
                                                      : Combine::kSum}}};
}

absl::Status LoopRunner::Run(const LoopCall& call, cudaStream_t stream, Workbench& workbench) {
  const std::shared_ptr<const LoweredLoop> loop = cache_.Lower(call.loop);
  const Arrangement arrangement = Arrange(*loop, call);
  const int64_t points = CountAmong(call.extents, 0, arrangement.variant.rank);
  GF_ASSIGN_OR_RETURN(const auto kernel, cache_.Get(loop, arrangement.variant, points));
  return LaunchInPieces({context_, stream, call, *loop, arrangement, *kernel}, workbench);
}

std::shared_ptr<const Kernel> LoopRunner::MakeKernel(const Program& program) {
  const Loop source = LoopOf(program);
  const std::shared_ptr<const LoweredLoop> loop = cache_.Lower(source);
  auto made = std::make_shared<CudaKernel>(
      [this, source, loop](const KernelArgs& args, cudaStream_t stream) -> absl::Status {
        const LoopCall call = CallOf(source, args);
        const Arrangement arrangement = call.reduced_axes > 0
                                            ? ArrangeInParts(*loop, call, PartialsFor(args))
                                            : Arrange(*loop, call);
        GF_ASSIGN_OR_RETURN(const auto kernel,
                            cache_.Get(loop, arrangement.variant, call.extents[0]));
        return LaunchAtOnce({context_, stream, call, *loop, arrangement, *kernel}, MaxBlocks(args));
      });
  made->max_elements = std::min(kGiB, std::bit_floor(8 * kGiB / program.instructions.size()));
  made->operations = program.instructions.size();
  return made;
}

absl::Status LoopRunner::WarmUp(std::byte* scratch, cudaStream_t stream) {
  const Loop source = {{{Op::kInput, Dtype::kInt64}}, {{LoopOutput::kStore, Dtype::kInt64, 1, 0}}};
  const auto loop = std::make_shared<const LoweredLoop>(source);
  const LoopCall call = CallOf(source, {{scratch}, scratch, 1});
  const Arrangement arrangement = Arrange(*loop, call);
  const CachedKernel never_compiled(loop, arrangement.variant, context_);
  return LaunchAtOnce({context_, stream, call, *loop, arrangement, never_compiled}, 1);
}

}  // namespace gpuferry::server::loops
