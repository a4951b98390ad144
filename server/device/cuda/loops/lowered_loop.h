#pragma once

#include <cstdint>
#include <vector>

#include "server/device/cuda/loops/kernel/parameters.h"
#include "server/expr/loop.h"

namespace gpuferry::server::loops {

inline constexpr size_t kMaxWalks = 2 * kMaxOperands;  // An input may serve as an index too.

// An operand that moves with the loop's axes.
struct Walk {
  enum Use : uint8_t { kLoad, kIndex, kStore, kResult };

  bool operator==(const Walk&) const = default;

  Use use;
  uint16_t operand;
  uint16_t size;  // of an element; 1 for an index
};

struct LoweredReduction {
  LoopOutput output;
  Dtype type;   // in which it accumulates, and that of its value
  Op merge;     // if `ranked`, the comparison that the winner passes
  bool ranked;  // an argmin or argmax
  Cell empty;
};

// A loop as both the interpreter and the compiler take it. Where the Loop numbers an operand, this
// numbers a walk or a table.
struct LoweredLoop {
  explicit LoweredLoop(const Loop& loop);

  std::vector<Instruction> instructions;
  std::vector<LoopOutput> writes;  // stores and scatters
  std::vector<LoweredReduction> reductions;
  std::vector<Walk> walks;
  std::vector<uint16_t> tables;  // their operands
  int scalars = 0;
  int bulky = 0;     // instructions for which IsBulky
  int64_t cost = 0;  // of a point once compiled, in the time of a simple instruction

  // For the interpreter. Empty if that has too few registers.
  std::vector<uint64_t> script;
};

// Whether it takes tens of machine instructions or more.
bool IsBulky(const Instruction& one);

}  // namespace gpuferry::server::loops
