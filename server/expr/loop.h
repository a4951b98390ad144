#pragma once

// A fused loop, as straight-line code. It holds none of the user's text, and no shape, stride or
// scalar, so it is all that a kernel has to depend on.
//
// Besides the operations, its instructions are these, with `args` as given:
//   kInput {operand}                 loads an element, whose dtype is `type`
//   kIndex {operand}                 the int64 offset that kInput would load from; it has no memory
//   kScalar {scalar}                 complex128 takes two in a row
//   kGather {instruction, operand}   loads from an int64 offset, or gives 0 outside the operand
//   kRequire {instruction, instruction, scalar}
//                                    gives the second, whose register type is `type`; if the first
//                                    is false, it sets the flag that the scalar numbers

#include <cstdint>
#include <string>
#include <vector>

#include "server/expr/program.h"

namespace gpuferry::server {

inline constexpr size_t kMaxOperands = 24;  // outputs included
inline constexpr size_t kMaxOutputs = 6;
inline constexpr size_t kMaxStrides = 384;  // operands times axes

// NaN wins a minimum or a maximum. Of equal elements, and of NaNs, the smaller index wins.
enum class Combine : uint8_t { kSum, kProduct, kMin, kMax, kArgMin, kArgMax };

struct LoopOutput {
  enum Kind : uint8_t {
    // Writes the value at each point. Its operand is in C order, or a strided part of an array.
    kStore,
    // Writes one result for each point of the kept axes. Sums and products take int64, uint64,
    // floats or complex numbers, and accumulate in 64-bit parts. The others take any real dtype or
    // bool; kArgMin and kArgMax give the int64 `index` that came with the winner.
    kReduce,
    // These write at the int64 offset `index`, and do nothing if that is outside the operand.
    kScatter,     // Of several writes to one place, any may win.
    kScatterAdd,  // atomically, int64 only
    kScatterMax,  // likewise
  };

  Kind kind;
  Dtype dtype;  // in memory
  uint16_t operand;
  uint16_t value;      // an instruction
  uint16_t index = 0;  // an instruction
  Combine combine = Combine::kSum;
};

// No output overlaps an input.
struct Loop {
  // Equal for equal loops, and for no others.
  std::string Key() const {
    std::vector<uint16_t> words = {static_cast<uint16_t>(instructions.size())};
    for (const Instruction& one : instructions) {
      words.push_back(static_cast<int>(one.op) << 8 | static_cast<int>(one.type));
      words.insert(words.end(), one.args.begin(), one.args.end());
    }
    for (const LoopOutput& one : outputs) {
      words.push_back(one.kind << 12 | static_cast<int>(one.combine) << 8 |
                      static_cast<int>(one.dtype));
      words.insert(words.end(), {one.operand, one.value, one.index});
    }
    return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint16_t)};
  }

  std::vector<Instruction> instructions;  // up to kMaxInstructions
  std::vector<LoopOutput> outputs;
};

}  // namespace gpuferry::server
