#pragma once

// Operands as BLAS and LAPACK take them. Their functions for the four dtypes differ only in what
// their pointers point to, so each is called through the declaration of one of them.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"

#include "gpuferry/base/status_macros.h"
#include "server/device/primitives.h"

namespace gpuferry::server {

// Becomes whichever pointer a function takes.
struct Address {
  template <typename T>
  operator T*() const {
    return reinterpret_cast<T*>(bytes);
  }

  std::byte* bytes = nullptr;
};

// The letter in a function's name.
inline char BlasLetter(Dtype dtype) {
  return "SDCZ"[static_cast<int>(dtype) - static_cast<int>(Dtype::kFloat32)];
}

// The parts of a dense operand along its first axis.
struct Batch {
  Batch() = default;
  explicit Batch(const RoutineOperand& operand)
      : data(operand.data + operand.layout.offset * SizeOf(operand.dtype)),
        count(operand.layout.shape[0]),
        part_bytes(operand.layout.size() / count * SizeOf(operand.dtype)),
        rows(static_cast<int>(operand.layout.shape.back())),
        columns(operand.layout.rank() == 3 ? static_cast<int>(operand.layout.shape[1]) : 1) {}

  // One that is absent, if there are too few operands.
  static Batch Optional(const std::vector<RoutineOperand>& operands, size_t index) {
    return index < operands.size() ? Batch(operands[index]) : Batch();
  }

  explicit operator bool() const { return data != nullptr; }
  Address operator[](int64_t index) const { return {data + index * part_bytes}; }

  std::byte* data = nullptr;
  int64_t count = 0;
  uint64_t part_bytes = 0;
  int rows = 0;  // of a matrix that lies by columns
  int columns = 0;
};

// Covers [0, count) in pieces of up to `step`, and yields between them.
inline absl::Status InPieces(int64_t count, int64_t step, Workbench& workbench,
                             absl::FunctionRef<absl::Status(int64_t first, int64_t size)> run) {
  step = std::max<int64_t>(step, 1);
  for (int64_t first = 0; first < count; first += step) {
    if (first > 0) GF_RETURN_IF_ERROR(workbench.Yield());
    GF_RETURN_IF_ERROR(run(first, std::min(step, count - first)));
  }
  return absl::OkStatus();
}

}  // namespace gpuferry::server
