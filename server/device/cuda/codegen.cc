#include "server/device/cuda/codegen.h"

#include <nvrtc.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <memory>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "server/device/cuda/headers.h"
#include "server/device/cuda/kernels.h"

namespace gpuferry::server {
namespace {

// Each copy of a long body adds to the compile time and gains nothing.
constexpr size_t kMaxUnrolledInstructions = 320;
// Hundreds of inlined pow or tan would take minutes to compile. Beyond this many, they are called.
constexpr ptrdiff_t kMaxInlinedBulky = 16;

bool IsBulky(const Instruction& one) {
  if (one.op == Op::kInput || one.op == Op::kScalar) return false;
  constexpr Op kOthers[] = {Op::kDivide, Op::kFloorDivide, Op::kRemainder, Op::kPower,
                            Op::kPowerOfScalar};
  return (SignatureOf(one.op).rule == kMath && one.op != Op::kFma) ||
         std::ranges::count(kOthers, one.op) > 0;
}

const char* StoredName(Dtype dtype) {
  switch (dtype) {
#define GF_CASE(enumerator, Stored) \
  case Dtype::enumerator:           \
    return #Stored;
    GF_DTYPES(GF_CASE)
#undef GF_CASE
    case Dtype::kComplex64:
    case Dtype::kComplex128:
      break;
  }
  std::abort();
}

std::string Expression(const Instruction& one, bool called) {
  if (one.op == Op::kInput) return absl::StrCat("Load(in", one.args[0], ".lane[k])");
  if (one.op == Op::kScalar) {
    return absl::Substitute("Load(BitsAs<$0>(p.scalars[$1]))", StoredName(one.type), one.args[0]);
  }
  return absl::StrCat(called ? "Call" : "", SignatureOf(one.op).function, "(v",
                      absl::StrJoin(std::span(one.args).first(one.arity), ", v"), ")");
}

std::string Loop(const Program& program) {
  const size_t width = VectorWidth(program);
  if (program.reduction == Reduction::kNone) return absl::Substitute("Map<Body, $0>(p)", width);
  const Partial empty(program.reduction, program.dtype);
  const char* combine = program.reduction == Reduction::kMin   ? "Minimum"
                        : program.reduction == Reduction::kMax ? "Maximum"
                                                               : "Add";
  return absl::Substitute("Reduce<Body, $0, $1, &$2<Body::Output>>(p, BitsAs<Body::Output>($3ULL))",
                          width, width * program.instructions.size() <= 32 ? 4 : 1, combine,
                          IsFloat(program.dtype) ? std::bit_cast<uint64_t>(empty.real)
                                                 : static_cast<uint64_t>(empty.integer));
}

// Every piece is a fixed word or a number.
std::string GenerateSource(const Program& program) {
  std::string fetches;
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    absl::SubstituteAndAppend(&fetches, "const auto in$0 = Fetch<$1, kWidth>(p.inputs[$0], i);\n",
                              i, StoredName(program.inputs[i]));
  }
  const bool long_one = std::ranges::count_if(program.instructions, IsBulky) > kMaxInlinedBulky;
  std::string steps;
  std::set<std::string> functions;
  for (size_t i = 0; i < program.instructions.size(); ++i) {
    const Instruction& one = program.instructions[i];
    const bool called = long_one && IsBulky(one);
    if (called) {
      functions.insert(absl::Substitute(
          "template <typename... T> __noinline__ auto Call$0(T... x) { return $0(x...); }",
          SignatureOf(one.op).function));
    }
    absl::StrAppend(&steps, "const auto v", i, " = ", Expression(one, called), ";\n");
  }
  const auto scalars = std::ranges::count(program.instructions, Op::kScalar, &Instruction::op);
  constexpr char kSource[] = R"(
#define GF_THREADS $0
#define GF_INPUTS $1
#define GF_SCALARS $2
#include "server/device/cuda/expression_loops.h"
namespace gpuferry::server::operations {
$9
struct Body {
  using Output = $3;
  template <int kWidth>
  static __forceinline__ void Run(const Parameters& p, uint64_t i, Vector<Output, kWidth>& out) {
    $4
#pragma unroll
    for (int k = 0; k < kWidth; ++k) {
      $5
      Store(out.lane[k], v$6);
    }
  }
};
extern "C" __global__ void __launch_bounds__(GF_THREADS) $7(const __grid_constant__ Parameters p) {
  $8;
}
})";
  return absl::Substitute(kSource, kBlockThreads, kMaxArrays, scalars + 1,
                          StoredName(program.OutputType()), fetches, steps, program.result,
                          kKernelName, Loop(program), absl::StrJoin(functions, "\n"));
}

absl::Status Check(nvrtcResult result) {
  if (result == NVRTC_SUCCESS) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("NVRTC failed: ", nvrtcGetErrorString(result)));
}

template <typename GetSize, typename Get>
absl::StatusOr<std::string> Read(nvrtcProgram program, GetSize get_size, Get get) {
  size_t size = 0;
  GF_RETURN_IF_ERROR(Check(get_size(program, &size)));
  std::string bytes(size, 0);
  GF_RETURN_IF_ERROR(Check(get(program, bytes.data())));
  return bytes;
}

}  // namespace

size_t VectorWidth(const Program& program) {
  size_t widest = program.reduction == Reduction::kNone ? SizeOf(program.dtype) : 1;
  for (const Dtype dtype : program.inputs) widest = std::max(widest, SizeOf(dtype));
  size_t width = 16 / widest;
  while (width > 1 && width * program.instructions.size() > kMaxUnrolledInstructions) width /= 2;
  return width;
}

absl::StatusOr<std::string> CompileProgram(const Program& program, int architecture) {
  int count = 0;
  GF_RETURN_IF_ERROR(Check(nvrtcGetNumSupportedArchs(&count)));
  std::vector<int> known(count);
  GF_RETURN_IF_ERROR(Check(nvrtcGetSupportedArchs(known.data())));
  const bool native = std::ranges::count(known, architecture) > 0;
  const std::string target = native ? absl::StrCat("-arch=sm_", architecture) : "-arch=compute_75";

  nvrtcProgram handle = nullptr;
  GF_RETURN_IF_ERROR(
      Check(nvrtcCreateProgram(&handle, GenerateSource(program).c_str(), "expression.cu",
                               std::size(kHeaderNames), kHeaderTexts, kHeaderNames)));
  const std::unique_ptr<nvrtcProgram, nvrtcResult (*)(nvrtcProgram*)> owner(&handle,
                                                                            nvrtcDestroyProgram);
  // NumPy rounds a * b + c twice, so the compiler must not fuse it.
  const char* options[] = {target.c_str(), "-std=c++20", "-default-device", "--fmad=false"};
  if (absl::Status status = Check(nvrtcCompileProgram(handle, std::size(options), options));
      !status.ok()) {
    const std::string log = Read(handle, nvrtcGetProgramLogSize, nvrtcGetProgramLog).value_or("");
    return absl::InternalError(absl::StrCat(status.message(), ": ", Quote(log, 1000)));
  }
  return native ? Read(handle, nvrtcGetCUBINSize, nvrtcGetCUBIN)
                : Read(handle, nvrtcGetPTXSize, nvrtcGetPTX);
}

}  // namespace gpuferry::server
