#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <memory>
#include <type_traits>

#include "absl/status/status.h"

#include "server/device/cuda/right_of_way.h"

namespace gpuferry::server {

// The way into CUDA: selects the device, translates errors and remembers a fatal one.
class CudaContext {
 public:
  explicit CudaContext(int ordinal) : ordinal_(ordinal) {}

  template <typename Function, typename... Args>
  absl::Status Call(const char* what, Function function, Args... args) {
    right_of_way_.GiveWay();
    return CallNow(what, function, args...);
  }

  // For a short call that the others could starve.
  template <typename Function, typename... Args>
  absl::Status CallFirst(const char* what, Function function, Args... args) {
    const RightOfWay::Claim claim(right_of_way_);
    return CallNow(what, function, args...);
  }

  absl::Status health() const;

 private:
  // The selected device is a property of the thread, so it is set for every call.
  template <typename Function, typename... Args>
  absl::Status CallNow(const char* what, Function function, Args... args) {
    const cudaError_t error = cudaSetDevice(ordinal_);
    return Translate(what, error == cudaSuccess ? function(args...) : error);
  }

  absl::Status Translate(const char* what, cudaError_t error);

  const int ordinal_;
  RightOfWay right_of_way_;
  std::atomic<cudaError_t> fatal_ = cudaSuccess;
};

template <auto kDestroy>
struct CudaDeleter {
  template <typename T>
  void operator()(T* handle) const {
    context->Call("releasing a resource", kDestroy, handle).IgnoreError();
  }
  CudaContext* context;
};

// Owns a CUDA handle.
template <typename Handle, auto kDestroy>
using CudaOwner = std::unique_ptr<std::remove_pointer_t<Handle>, CudaDeleter<kDestroy>>;

}  // namespace gpuferry::server
