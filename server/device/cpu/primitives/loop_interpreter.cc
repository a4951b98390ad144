#include "server/device/cpu/primitives/loop_interpreter.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "server/device/cpu/primitives/block_access.h"
#include "server/device/cpu/primitives/block_reducer.h"
#include "server/device/cpu/primitives/tiling.h"
#include "server/expr/interpreter.h"

namespace gpuferry::server::on_cpu {
namespace {

// What an instruction costs for each block, however few lanes that has.
constexpr int64_t kDispatchCost = 16;
constexpr size_t kWidestType = 16;

Dtype RegisterTypeOf(const Instruction& one) {
  switch (one.op) {
    case Op::kIndex:
      return Dtype::kInt64;
    case Op::kInput:
    case Op::kGather:
    case Op::kScalar:
    case Op::kRequire:
      return RegisterType(one.type);
    default:
      return ResultType(one.op, one.type);
  }
}

BlockFunction FunctionFor(Op op, Dtype type) {
  const BlockFunction function = FindBlockFunction(op, type);
  if (function == nullptr) std::abort();  // Going on would send bytes that nothing wrote.
  return function;
}

// Null if there is nothing to convert.
BlockFunction FindConversion(Dtype from, Dtype to) {
  return from == to ? nullptr : FunctionFor(CastTo(to), from);
}

// The values of one instruction in the present block, and what it takes to compute them.
struct Register {
  const int64_t* integers() const { return reinterpret_cast<const int64_t*>(values); }

  std::byte* values = nullptr;
  bool uniform = false;  // the same in all blocks
  BlockFunction operation = nullptr;
  Pattern pattern;
};

// What it takes to write one output.
struct Writer {
  Pattern pattern;
  std::unique_ptr<BlockReducer> reducer;
  BlockFunction widen = nullptr;
  BlockFunction narrow = nullptr;
};

class LoopInterpreter final : public SteppedWork {
 public:
  explicit LoopInterpreter(const LoopCall& call)
      : loop_(call.loop),
        operands_(call.operands),
        scalars_(call.scalars.begin(), call.scalars.end()),
        flags_(call.flags),
        tiling_(call) {
    steps = tiling_.blocks();
    step_cost = (tiling_.lanes() + kDispatchCost) *
                (std::ssize(loop_.instructions) + 2 * std::ssize(loop_.outputs));
  }

  void Run(int64_t begin, int64_t end) override {
    if (begin == 0) {
      SetUpRegisters();
      SetUpWriters();
    }
    for (int64_t index = begin; index < end; ++index) {
      const Block block = tiling_.BlockAt(index);
      for (size_t i = 0; i < registers_.size(); ++i) {
        // The first block has all the lanes.
        if (index == 0 || !registers_[i].uniform)
          Compute(loop_.instructions[i], registers_[i], block);
      }
      const bool last = (index + 1) % tiling_.blocks_per_result() == 0;
      for (size_t i = 0; i < writers_.size(); ++i)
        Write(loop_.outputs[i], writers_[i], block, last);
    }
  }

 private:
  void SetUpRegisters() {
    // A multiple of the widest type, so that each register is aligned.
    const size_t lanes = DivideUp(tiling_.lanes(), kWidestType) * kWidestType;
    size_t lane_bytes = 2 * kWidestType;
    for (const Instruction& one : loop_.instructions) lane_bytes += SizeOf(RegisterTypeOf(one));
    memory_ = std::make_unique_for_overwrite<std::byte[]>(lanes * lane_bytes);
    wide_ = memory_.get();
    narrow_ = wide_ + lanes * kWidestType;
    std::byte* next = narrow_ + lanes * kWidestType;

    registers_.reserve(loop_.instructions.size());
    for (const Instruction& one : loop_.instructions) {
      Register& target = registers_.emplace_back();
      target.values = next;
      next += lanes * SizeOf(RegisterTypeOf(one));
      if (one.op == Op::kInput || one.op == Op::kIndex) {
        const Extents& strides = operands_[one.args[0]].strides;
        target.pattern = tiling_.PatternOf(strides);
        target.uniform = tiling_.IsSameInAllBlocks(strides);
      } else if (one.op == Op::kScalar) {
        target.uniform = true;
      } else if (one.op != Op::kGather && one.op != Op::kRequire) {
        target.operation = FunctionFor(one.op, one.type);
        target.uniform = std::ranges::all_of(std::span(one.args).first(SignatureOf(one.op).arity),
                                             [&](uint16_t arg) { return registers_[arg].uniform; });
      }
    }
  }

  void SetUpWriters() {
    for (const LoopOutput& output : loop_.outputs) {
      Writer& writer = writers_.emplace_back();
      const Extents& strides = operands_[output.operand].strides;
      if (output.kind == LoopOutput::kStore) writer.pattern = tiling_.PatternOf(strides);
      if (output.kind != LoopOutput::kReduce) continue;
      const Dtype type = RegisterTypeOf(loop_.instructions[output.value]);
      const Dtype wide = WideType(type);
      writer.pattern = tiling_.KeptPatternOf(strides);
      writer.reducer = BlockReducer::Create(output.combine, wide, tiling_);
      writer.widen = FindConversion(type, wide);
      if (output.combine != Combine::kArgMin && output.combine != Combine::kArgMax) {
        writer.narrow = FindConversion(wide, output.dtype);
      }
    }
  }

  void Compute(const Instruction& one, const Register& target, const Block& block) {
    const auto& [first, second, third] = one.args;
    const size_t lanes = block.lanes;
    switch (one.op) {
      case Op::kInput:
        return LoadLanes(one.type, operands_[first].data, block.OffsetIn(operands_[first]),
                         target.pattern, block.lanes, target.values);
      case Op::kIndex:
        return target.pattern.ForEach(
            block.lanes, [out = reinterpret_cast<int64_t*>(target.values),
                          start = block.OffsetIn(operands_[first])](int64_t lane, int64_t offset) {
              out[lane] = start + offset;
            });
      case Op::kScalar:
        return LoadLanes(RegisterType(one.type),
                         reinterpret_cast<const std::byte*>(&scalars_[first]), 0,
                         {.run = block.lanes}, block.lanes, target.values);
      case Op::kGather:
        return GatherLanes(one.type, operands_[second], {registers_[first].integers(), lanes},
                           target.values);
      case Op::kRequire:
        if (std::memchr(registers_[first].values, 0, lanes) != nullptr) {
          std::atomic_ref(flags_[scalars_[third]]).store(1, std::memory_order_relaxed);
        }
        std::memcpy(target.values, registers_[second].values,
                    lanes * SizeOf(RegisterType(one.type)));
        return;
      default:
        BlockArguments in{};
        for (size_t i = 0; i < SignatureOf(one.op).arity; ++i)
          in[i] = registers_[one.args[i]].values;
        target.operation(in, target.values, lanes);
    }
  }

  // `last` says that the block completes its results.
  void Write(const LoopOutput& output, const Writer& writer, const Block& block, bool last) {
    const LoopOperand& operand = operands_[output.operand];
    const std::byte* values = registers_[output.value].values;
    const int64_t* indices = registers_[output.index].integers();
    int64_t lanes = block.lanes;
    if (output.kind == LoopOutput::kReduce) {
      writer.reducer->Add(Convert(writer.widen, values, wide_, lanes), indices, lanes);
      if (!last) return;
      lanes = writer.reducer->Finish(wide_);
      values = Convert(writer.narrow, wide_, narrow_, lanes);
    } else if (output.kind != LoopOutput::kStore) {
      return ScatterLanes(output, operand, {indices, indices + lanes}, values);
    }
    StoreLanes(output.dtype, operand.data, block.OffsetIn(operand), writer.pattern, lanes, values);
  }

  // Says where the result is.
  static const std::byte* Convert(BlockFunction conversion, const std::byte* from, std::byte* to,
                                  int64_t lanes) {
    if (conversion == nullptr) return from;
    conversion({from}, to, lanes);
    return to;
  }

  const Loop loop_;
  const std::vector<LoopOperand> operands_;
  const absl::InlinedVector<uint64_t, 8> scalars_;
  uint32_t* const flags_;
  const Tiling tiling_;

  std::unique_ptr<std::byte[]> memory_;
  std::byte* wide_ = nullptr;  // Two spare registers, for reductions.
  std::byte* narrow_ = nullptr;
  std::vector<Register> registers_;
  std::vector<Writer> writers_;
};

}  // namespace

std::unique_ptr<SteppedWork> PrepareLoop(const LoopCall& call) {
  return std::make_unique<LoopInterpreter>(call);
}

}  // namespace gpuferry::server::on_cpu
