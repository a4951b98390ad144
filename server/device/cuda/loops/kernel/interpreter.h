#pragma once

// The precompiled kernel that runs any loop, one step at a time for each point.

#include <cuda_runtime_api.h>

#include "server/device/cuda/loops/kernel/parameters.h"

namespace gpuferry::server::loops {

// Both cost something whether they are used or not: each launch sends all the words, and the driver
// sets the registers aside for every thread that the GPU can hold.
inline constexpr int kInterpreterWords = 960;
inline constexpr int kInterpreterRegisters = 44;

// The steps that write, numbered after every Op.
enum class Effect : uint8_t { kStore = 240, kAccumulate, kScatter, kScatterAdd, kScatterMax };

struct alignas(8) Step {
  uint8_t code;    // an Op or an Effect
  uint8_t type;    // a Dtype
  uint8_t result;  // a register
  uint8_t args[3];
  uint16_t place;  // a walk, table, scalar or reduction
};

struct alignas(8) ScriptedReduction {
  uint64_t empty[2];
  uint8_t merge;  // an Op; if `ranked`, the comparison that the winner passes
  uint8_t type;   // the Dtype of the total
  uint8_t cast;   // the Op that turns the total, or its index, into the result
  uint8_t dtype;  // of the result
  uint8_t walk;
  bool ranked;
};

// It follows WordLayout::End(), and is followed by its reductions and then its steps.
struct alignas(8) ScriptHeader {
  uint16_t words;  // of the whole script
  uint16_t reductions;
  uint16_t steps;
};

// Takes Parameters<kInterpreterWords>, and runs as a Body whose widths are all 1.
const void* InterpreterKernel();

}  // namespace gpuferry::server::loops
