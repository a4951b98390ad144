#include "server/device/cpu/cpu_kernels.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "absl/time/clock.h"

#include "gpuferry/timing.h"
#include "server/device/cpu/primitives/loop_interpreter.h"

namespace gpuferry::server {
namespace {

template <typename T>
[[gnu::always_inline]] inline void Fma(const KernelArgs& args) {
  const auto* a = reinterpret_cast<const T*>(args.inputs[0]);
  const auto* b = reinterpret_cast<const T*>(args.inputs[1]);
  const auto* c = reinterpret_cast<const T*>(args.inputs[2]);
  auto* out = reinterpret_cast<T*>(args.output);
  for (uint64_t i = 0, count = args.count; i < count; ++i) out[i] = std::fma(a[i], b[i], c[i]);
}

#ifdef __x86_64__
template <typename T>
[[gnu::target("avx,fma")]] void HardwareFma(const KernelArgs& args) {
  Fma<T>(args);
}
#endif

template <typename T>
CpuKernel ChooseFma() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("fma")) return CpuKernel(HardwareFma<T>);
#endif
  return CpuKernel([](const KernelArgs& args) { Fma<T>(args); });
}

// Computes `count` elements, from element `first` of the inputs on.
void RunFlat(const Loop& loop, const KernelArgs& args, uint64_t first, uint64_t count,
             std::byte* output) {
  if (count == 0) return;
  LoopCall call = {.loop = loop, .extents = {static_cast<int64_t>(count)}, .scalars = args.scalars};
  for (const std::byte* input : args.inputs) {
    call.operands.push_back({const_cast<std::byte*>(input), static_cast<int64_t>(first), {1}});
  }
  call.operands.push_back({output, 0, {1}});
  const auto work = on_cpu::PrepareLoop(call);
  work->Run(0, work->steps);
}

Partial ReduceFlat(const Program& program, const Loop& loop, const KernelArgs& args, uint64_t first,
                   uint64_t last) {
  constexpr uint64_t kTermsPerGroup = 512;  // Summing by groups loses less.
  Partial total(program.reduction, program.dtype);
  std::vector<uint64_t> terms(std::min(last - first, 16 * kTermsPerGroup));
  for (; first < last; first += terms.size()) {
    terms.resize(std::min(terms.size(), last - first));
    RunFlat(loop, args, first, terms.size(), reinterpret_cast<std::byte*>(terms.data()));
    for (uint64_t at = 0; at < terms.size(); at += kTermsPerGroup) {
      Partial group(program.reduction, program.dtype);
      group.Accumulate(
          std::as_bytes(std::span(terms).subspan(at, std::min(kTermsPerGroup, terms.size() - at))));
      total.Merge(group);
    }
  }
  return total;
}

}  // namespace

CpuKernel MakeCpuKernel(const FmaKernel& spec) {
  return spec.dtype == Dtype::kFloat32 ? ChooseFma<float>() : ChooseFma<double>();
}

CpuKernel MakeCpuKernel(const BusyKernel& spec) {
  return CpuKernel([spec](const KernelArgs& args) {
    const Stopwatch watch;
    std::transform(args.inputs[0], args.inputs[0] + args.count, args.output, std::bit_not());
    absl::SleepFor(spec.duration - watch.elapsed());
  });
}

CpuKernel MakeCpuKernel(const CopyKernel& /*spec*/) {
  return CpuKernel(
      [](const KernelArgs& args) { std::copy_n(args.inputs[0], args.count, args.output); });
}

CpuKernel MakeCpuKernel(const ChaseKernel& /*spec*/) {
  return CpuKernel([](const KernelArgs& args) {
    const auto* chain = reinterpret_cast<const uint32_t*>(args.inputs[0]);
    uint32_t at = 0;
    for (uint64_t i = 0; i < args.count; ++i) at = chain[at];
    if (args.count > 0) std::memcpy(args.output, &at, sizeof(at));
  });
}

CpuKernel MakeCpuKernel(const ExpressionKernel& spec) {
  const Program& program = spec.program;
  const LoopOutput store = {LoopOutput::kStore, program.OutputType(),
                            static_cast<uint16_t>(program.inputs.size()), program.result};
  CpuKernel kernel([program, loop = Loop{program.instructions, {store}}](const KernelArgs& args) {
    if (program.reduction == Reduction::kNone)
      return RunFlat(loop, args, 0, args.count, args.output);
    for (uint64_t part = 0, parts = PartialsFor(args); part < parts; ++part) {
      const Partial total = ReduceFlat(program, loop, args, args.count * part / parts,
                                       args.count * (part + 1) / parts);
      const int64_t bits =
          IsFloat(program.dtype) ? std::bit_cast<int64_t>(total.real) : total.integer;
      std::memcpy(args.output + sizeof(bits) * part, &bits, sizeof(bits));
    }
  });
  kernel.max_elements = std::bit_floor(16 * kMiB / program.instructions.size());
  kernel.operations = program.instructions.size();
  return kernel;
}

}  // namespace gpuferry::server
