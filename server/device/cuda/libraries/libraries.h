#pragma once

#include <memory>

#include "absl/status/status.h"

#include "server/device/cuda/context.h"
#include "server/device/primitives.h"

namespace gpuferry::server::on_cuda {

// Matrix products, factorisations and Fourier transforms. It opens cuBLAS, cuSOLVER and cuFFT on
// first use. A device has one, which is thread-safe, and is destroyed before the context.
class Libraries {
 public:
  explicit Libraries(CudaContext& context);
  ~Libraries();

  // For any routine but Scan and Sort.
  absl::Status Run(const RoutineCall& call, cudaStream_t stream, Workbench& workbench);

 private:
  struct Pools;
  CudaContext& context_;
  std::unique_ptr<Pools> pools_;
};

}  // namespace gpuferry::server::on_cuda
