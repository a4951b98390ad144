#pragma once

#include <functional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

#include "server/device/primitives.h"

namespace gpuferry::server::on_cpu {

// Matrix products, factorisations and Fourier transforms. It opens OpenBLAS on first use.
// Thread-safe.
class Libraries {
 public:
  // Puts a task at the end of the stream's queue.
  using Enqueue = absl::FunctionRef<absl::Status(std::function<void()>)>;

  // For any routine but Scan and Sort. The tasks refer to nothing but the operands and scratch
  // memory.
  static absl::Status Run(const RoutineCall& call, Workbench& workbench, Enqueue enqueue);
};

}  // namespace gpuferry::server::on_cpu
