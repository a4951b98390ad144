#pragma once

#include <cstdint>

#include "server/device/primitives.h"

namespace gpuferry::server::on_cpu {

// A primitive as a series of short steps, which a stream groups into tasks. It has its own copy of
// all that it needs, apart from the operands' and scratch memory.
class SteppedWork {
 public:
  virtual ~SteppedWork() = default;

  // Each call begins where the last one ended.
  virtual void Run(int64_t begin, int64_t end) = 0;

  int64_t steps = 0;
  int64_t step_cost = 1;  // in simple operations, of about a nanosecond each
};

template <typename T>
T* ElementsOf(const RoutineOperand& operand) {
  return reinterpret_cast<T*>(operand.data) + operand.layout.offset;
}

inline int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace gpuferry::server::on_cpu
