#include "server/device/cuda/context.h"

#include "absl/strings/str_cat.h"

#include "server/device/cuda/diagnosis.h"

namespace gpuferry::server {
namespace {

std::string Describe(cudaError_t error) {
  return absl::StrCat(cudaGetErrorString(error), " (", cudaGetErrorName(error), ")");
}

}  // namespace

absl::Status CudaContext::health() const {
  const cudaError_t error = fatal_.load();
  if (error == cudaSuccess) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("the GPU is lost until the daemon restarts: ", Describe(error)));
}

absl::Status CudaContext::Translate(const char* what, cudaError_t error) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();  // Clears it, so that it does not fail an innocent later call.
  if (IsStickyCudaError(error)) {
    cudaError_t none = cudaSuccess;
    fatal_.compare_exchange_strong(none, error);
    return health();
  }
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat(what, " failed: ", Describe(error))};
}

}  // namespace gpuferry::server
