#pragma once

// The work that an array program gives to a stream. Everything here is read only during the call
// that queues it. The engine has checked that no operand reaches outside its memory.

#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

#include "server/expr/graph/layout.h"
#include "server/expr/loop.h"
#include "server/expr/routine.h"

namespace gpuferry::server {

struct LoopOperand {
  std::byte* data = nullptr;  // of element 0; null for kIndex
  int64_t offset = 0;         // of the first point, in elements
  Extents strides;            // in elements, for each axis of the loop; may be 0 or negative
  int64_t size = 0;           // the elements that a gather or scatter may reach
};

// The axes are merged, and ordered from the slowest in memory to the fastest, first the kept ones
// and then the reduced ones. There is at least one, and no extent is 0.
//
// A reduction's order of combining depends only on `extents`, `reduced_axes` and `along_rows`.
struct LoopCall {
  const Loop& loop;
  Extents extents;
  int reduced_axes = 0;     // At least 1 if an output reduces; its operand has stride 0 along them.
  bool along_rows = false;  // The last reduced axis is faster in memory than the last kept one.
  std::vector<LoopOperand> operands;
  std::span<const uint64_t> scalars;
  uint32_t* flags = nullptr;  // pinned; see kRequire
};

struct RoutineOperand {
  Dtype dtype;
  std::byte* data;  // of element 0
  Layout layout;
};

// It has to write all of each result, and to leave its inputs as they are, unless it says so.
struct RoutineCall {
  const Routine& routine;
  std::vector<RoutineOperand> inputs;
  std::vector<RoutineOperand> results;
};

using Primitive = std::variant<LoopCall, RoutineCall>;

// What the engine lends to one primitive.
class Workbench {
 public:
  // Device memory with any contents, aligned to 256 on a GPU and counted against the caller's
  // limits. It lasts for the work that this primitive queues.
  virtual absl::StatusOr<std::byte*> Scratch(uint64_t size) = 0;
  // Long work is cut into launches of some milliseconds, with this call between them. It waits for
  // all but the last launch. After an error, the primitive has to stop and return it.
  virtual absl::Status Yield() = 0;

 protected:
  ~Workbench() = default;
};

}  // namespace gpuferry::server
