#include "server/device/cuda/loops/lowered_loop.h"

#include <algorithm>
#include <limits>

#include "server/device/cuda/loops/script.h"

namespace gpuferry::server::loops {
namespace {

constexpr int kBulkyCost = 32;
constexpr int kGatherCost = 128;
constexpr int kScatterCost = 1024;  // Writes to one place take turns.

template <typename T>
uint16_t NumberAmong(std::vector<T>& known, const T& one) {
  const size_t number = std::ranges::find(known, one) - known.begin();
  if (number == known.size()) known.push_back(one);
  return number;
}

Dtype TypeOf(const Instruction& one) {
  if (one.op == Op::kIndex) return Dtype::kInt64;
  return one.op < Op::kInput ? ResultType(one.op, one.type) : RegisterType(one.type);
}

Dtype WideType(Dtype type) {
  if (IsComplex(type)) return Dtype::kComplex128;
  if (IsFloat(type)) return Dtype::kFloat64;
  return type == Dtype::kUint64 ? type : Dtype::kInt64;
}

// The bits of the greatest or least value of a real register type.
uint64_t Extreme(Dtype type, bool greatest) {
  const double infinity = (greatest ? 1 : -1) * std::numeric_limits<double>::infinity();
  if (type == Dtype::kFloat64) return BitsAs<uint64_t>(infinity);
  if (type == Dtype::kFloat32) return BitsAs<uint64_t>(static_cast<float>(infinity));
  const uint64_t ones = type == Dtype::kBool ? 1 : ~uint64_t{0} >> (64 - 8 * SizeOf(type));
  if (Traits(type).kind == 'i') return ones / 2 + (greatest ? 0 : 1);
  return greatest ? ones : 0;
}

LoweredReduction LowerReduction(LoopOutput output, std::vector<Instruction>& instructions) {
  const Dtype type = TypeOf(instructions[output.value]);
  const Combine combine = output.combine;
  if (combine == Combine::kMin) return {output, type, Op::kMinimum, false, {Extreme(type, true)}};
  if (combine == Combine::kMax) return {output, type, Op::kMaximum, false, {Extreme(type, false)}};
  if (combine == Combine::kArgMin || combine == Combine::kArgMax) {
    const bool least = combine == Combine::kArgMin;
    const Cell empty = {Extreme(type, least), std::numeric_limits<int64_t>::max()};
    return {output, type, least ? Op::kLess : Op::kGreater, true, empty};
  }
  const Dtype wide = WideType(type);
  if (wide != type) {
    instructions.push_back({CastTo(wide), type, 1, {output.value}});
    output.value = instructions.size() - 1;
  }
  if (combine == Combine::kSum) return {output, wide, Op::kAdd, false, {}};
  const uint64_t one = IsFloat(PartType(wide)) ? BitsAs<uint64_t>(1.0) : 1;
  return {output, wide, Op::kMultiply, false, {one}};
}

}  // namespace

bool IsBulky(const Instruction& one) {
  if (one.op >= Op::kInput) return false;
  constexpr Op kOthers[] = {Op::kDivide, Op::kFloorDivide,   Op::kRemainder, Op::kFmod,
                            Op::kPower,  Op::kPowerOfScalar, Op::kPhilox};
  if (IsComplex(one.type) && (one.op == Op::kAbs || one.op == Op::kSign)) return true;
  return (SignatureOf(one.op).rule == kMath && one.op != Op::kFma) ||
         std::ranges::count(kOthers, one.op) > 0;
}

LoweredLoop::LoweredLoop(const Loop& loop) : instructions(loop.instructions) {
  const auto to_walk = [&](uint16_t& operand, Walk::Use use, size_t size) {
    operand = NumberAmong(walks, {use, operand, static_cast<uint16_t>(size)});
  };
  for (Instruction& one : instructions) {
    if (one.op == Op::kInput) {
      to_walk(one.args[0], Walk::kLoad, SizeOf(one.type));
    } else if (one.op == Op::kIndex) {
      to_walk(one.args[0], Walk::kIndex, 1);
    } else if (one.op == Op::kGather) {
      one.args[1] = NumberAmong(tables, one.args[1]);
      cost += kGatherCost;
    } else if (one.op == Op::kScalar) {
      scalars = std::max(scalars, one.args[0] + (one.type == Dtype::kComplex128 ? 2 : 1));
    } else if (one.op == Op::kRequire) {
      scalars = std::max(scalars, one.args[2] + 1);
    }
  }
  for (LoopOutput output : loop.outputs) {
    if (output.kind == LoopOutput::kReduce) {
      to_walk(output.operand, Walk::kResult, SizeOf(output.dtype));
      reductions.push_back(LowerReduction(output, instructions));
      continue;
    }
    if (output.kind == LoopOutput::kStore) {
      to_walk(output.operand, Walk::kStore, SizeOf(output.dtype));
    } else {
      output.operand = NumberAmong(tables, output.operand);
      cost += kScatterCost;
    }
    writes.push_back(output);
  }
  bulky = static_cast<int>(std::ranges::count_if(instructions, IsBulky));
  cost += std::ssize(instructions) + int64_t{kBulkyCost} * bulky + 8 * std::ssize(walks);
  script = WriteScript(*this);
}

}  // namespace gpuferry::server::loops
