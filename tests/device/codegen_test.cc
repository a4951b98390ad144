// NVRTC needs no GPU, so these run everywhere.

#include "server/device/cuda/loops/loop_runner.h"
#include "server/device/cuda/loops/nvrtc.h"
#include "server/device/cuda/loops/source.h"
#include "server/expr/checker.h"
#include "server/expr/interpreter.h"
#include "tests/support/backend.h"

namespace gpuferry::server::loops {
namespace {

absl::Status Compile(const Loop& loop, const Variant& variant, int architecture = 90) {
  return CompileSource(GenerateSource(LoweredLoop(loop), variant), architecture).status();
}

Variant FlatReduction() {
  return {.skeleton = Skeleton::kRows, .kept_rank = 0, .group = 2, .width = 2};
}

Loop LoopOfText(const std::string& text, Dtype dtype) {
  return LoopOf(Check(text, {{{"x", dtype}}})->program);
}

TEST(Codegen, EveryOperationAndOutputCompilesForEveryDtype) {
  for (const DtypeTraits& traits : AllDtypes()) {
    const Dtype dtype = traits.dtype;
    const Dtype type = RegisterType(dtype);
    Loop loop = {{{Op::kInput, dtype, 0, {0}},
                  {Op::kIndex, Dtype::kInt64, 0, {1}},
                  {Op::kScalar, type, 0, {0}},
                  {Op::kGather, dtype, 1, {1, 2}},
                  {Op::kEqual, type, 2, {2, 3}},
                  {Op::kRequire, type, 2, {4, 0, 2}}},
                 {{LoopOutput::kStore, dtype, 3, 5}, {LoopOutput::kScatter, dtype, 4, 5, 1}}};
    for (const Signature& signature : kSignatures) {
      const uint16_t first = signature.op == Op::kWhere ? 4 : 0;
      const auto arity = static_cast<uint8_t>(signature.arity);
      if (IsDefined(signature.op, type))
        loop.instructions.push_back({signature.op, type, arity, {first, 2, 3}});
    }
    loop.outputs.push_back({LoopOutput::kReduce, dtype, 5, 0, 0, Combine::kSum});
    loop.outputs.push_back({LoopOutput::kReduce, dtype, 6, 0, 0, Combine::kProduct});
    if (!IsComplex(dtype)) {
      loop.outputs.push_back({LoopOutput::kReduce, dtype, 7, 0, 0, Combine::kMin});
      loop.outputs.push_back({LoopOutput::kReduce, Dtype::kInt64, 8, 0, 1, Combine::kArgMax});
    }
    EXPECT_OK(Compile(loop, FlatReduction())) << traits.name;
  }
}

TEST(Codegen, EverySkeletonCompilesForOldAndUnknownGpus) {
  Loop loop = {{{Op::kInput, Dtype::kInt64}},
               {{LoopOutput::kScatterAdd, Dtype::kInt64, 1, 0},
                {LoopOutput::kScatterMax, Dtype::kInt64, 2, 0}}};
  EXPECT_OK(Compile(loop, {.width = 2, .batch = 2, .accesses = {Access::kAligned}}, 75));
  EXPECT_OK(Compile(loop, {Skeleton::kStacks, 3, 3, 1, 1, 8, 1, true}, 999));
  loop.outputs.push_back({LoopOutput::kReduce, Dtype::kInt64, 3, 0});
  for (const Skeleton skeleton : {Skeleton::kRows, Skeleton::kColumns}) {
    EXPECT_OK(Compile(loop, {skeleton, 2, 1, 4, 4, 4, 1}, 75));
    EXPECT_OK(Compile(loop, {skeleton, 4, 2, 1, 1, 1, 4}, 999));
  }
}

TEST(Codegen, TheHeaviestProgramsCompile) {
  for (const int times : {5, 170}) {  // inlined, and called
    std::string text = "y = x;";
    for (int i = 0; i < times; ++i) text += "y = tan(y) ** x // x;";
    for (const Dtype dtype : {Dtype::kFloat32, Dtype::kFloat64}) {
      Variant variant = FlatReduction();
      if (times > 5) variant.width = 1;
      EXPECT_OK(Compile(LoopOfText(text + "sum(y)", dtype), variant));
    }
  }
}

TEST(Codegen, ACompileCanBeStopped) {
  const LoweredLoop loop(LoopOfText("x + 1", Dtype::kFloat32));
  EXPECT_FALSE(CompileSource(GenerateSource(loop, {}), 90, /*stop=*/true).ok());
}

TEST(Codegen, TheInterpreterTakesValuesThatAreWrittenLongBeforeTheirUse) {
  std::string bindings;
  std::string total = "x";
  for (int i = 0; i < 100; ++i) {
    bindings += "a" + std::to_string(i) + " = x * " + std::to_string(i + 2) + ";";
    total += " + a" + std::to_string(i);
  }
  EXPECT_FALSE(LoweredLoop(LoopOfText(bindings + total, Dtype::kFloat32)).script.empty());
}

}  // namespace
}  // namespace gpuferry::server::loops
