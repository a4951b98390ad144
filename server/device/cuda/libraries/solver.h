#pragma once

#include <cusolverDn.h>

#include "server/device/cuda/libraries/routines.h"

namespace gpuferry::server::on_cuda {

// A cuSOLVER handle that works on the routine's stream, and workspaces for its calls. Those start
// as zeros, as do the results, so a solver that stops early shows nothing of an earlier owner.
class Solver {
 public:
  // For the 64-bit interface.
  struct Workspace {
    void* device;
    size_t device_bytes;
    void* host;
    size_t host_bytes;
  };

  // Clears the results, and calls `factor` for each piece of up to `step` matrices.
  static absl::Status ForEachPiece(
      const Work& work, int64_t step,
      absl::FunctionRef<absl::Status(Solver&, int64_t first, int count)> factor);

  // Each asks `query` for the size of the workspace, and gives one to `run`.
  absl::Status WithElements(absl::FunctionRef<absl::Status(int* size)> query,
                            absl::FunctionRef<absl::Status(Address workspace, int size)> run);
  absl::Status WithBytes(absl::FunctionRef<absl::Status(size_t* device, size_t* host)> query,
                         absl::FunctionRef<absl::Status(const Workspace&)> run);

  cusolverDnHandle_t handle = nullptr;
  cusolverDnParams_t params = nullptr;

 private:
  explicit Solver(const Work& work) : work_(work) {}

  const Work& work_;
  Area area_;
};

absl::Status ClearResults(const Work& work);

}  // namespace gpuferry::server::on_cuda
