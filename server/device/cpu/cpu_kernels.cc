#include "server/device/cpu/cpu_kernels.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/time/clock.h"

#include "gpuferry/timing.h"
#include "server/expr/interpreter.h"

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

CpuKernel MakeCpuKernel(const ExpressionKernel& spec) {
  CpuKernel kernel([program = spec.program](const KernelArgs& args) {
    if (program.reduction == Reduction::kNone) {
      Interpret(program, args.inputs, args.scalars, args.output, args.count);
      return;
    }
    auto inputs = args.inputs;
    for (uint64_t part = 0, parts = PartialsFor(args); part < parts; ++part) {
      const uint64_t count = args.count * (part + 1) / parts - args.count * part / parts;
      Interpret(program, inputs, args.scalars, args.output + 8 * part, count);
      for (size_t i = 0; i < inputs.size(); ++i) inputs[i] += count * SizeOf(program.inputs[i]);
    }
  });
  kernel.max_elements = std::bit_floor(16 * kMiB / spec.program.instructions.size());
  return kernel;
}

}  // namespace gpuferry::server
