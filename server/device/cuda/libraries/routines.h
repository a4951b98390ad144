#pragma once

#include <cublas_v2.h>

#include <string>
#include <string_view>

#include "server/device/cuda/libraries/handle_pool.h"
#include "server/device/libraries/operands.h"
#include "server/device/libraries/shared_library.h"

// Each calls a library's function, with its arguments checked against the declaration.
#define GF_CALL(library, function, ...) \
  work.Call<decltype(function)>(library, #function, __VA_ARGS__)
// The form for the routine's dtype: cublasSgemm for (cublas, gemm) and float32.
#define GF_CALL_TYPED(library, function, ...) \
  work.Call<decltype(library##S##function)>(library, work.Typed(#library, #function), __VA_ARGS__)

namespace gpuferry::server::on_cuda {

// The sonames are those of CUDA 13. The names are the prefixes of the libraries' functions.
inline constinit SharedLibrary cublas("cuBLAS", "libcublas.so.13");
inline constinit SharedLibrary cufft("cuFFT", "libcufft.so.12");
// NOLINTNEXTLINE(readability-identifier-naming)
inline constinit SharedLibrary cusolverDn("cuSOLVER", "libcusolver.so.12");

inline constexpr int kMaxHandles = 16;
inline constexpr int kMaxPlans = 64;

// One routine, while it is being queued.
struct Work {
  Dtype dtype() const { return call.inputs[0].dtype; }

  template <typename Function, typename... Args>
  absl::Status Call(SharedLibrary& library, const std::string& name, Args... args) const {
    GF_ASSIGN_OR_RETURN(Function* const function, library.Find<Function>(name));
    const int code = static_cast<int>(function(args...));
    return code == 0 ? absl::OkStatus() : Failure(library, name, code);
  }
  std::string Typed(std::string_view prefix, std::string_view function) const;
  absl::Status Failure(const SharedLibrary& library, const std::string& name, int code) const;

  absl::StatusOr<Address> Scratch(uint64_t size) const;
  absl::Status Copy(void* to, const void* from, uint64_t size) const;
  absl::Status Clear(void* to, uint64_t size) const;

  const RoutineCall& call;
  cudaStream_t stream;
  Workbench& workbench;
  CudaContext& context;
  HandlePool& blas_handles;
  HandlePool& solver_handles;
  HandlePool& plans;
};

// Scratch memory that a routine's launches use in turn.
struct Area {
  absl::Status Reserve(const Work& work, uint64_t wanted) {
    if (data.bytes != nullptr && wanted <= size) return absl::OkStatus();
    GF_ASSIGN_OR_RETURN(data, work.Scratch(wanted));
    size = wanted;
    return absl::OkStatus();
  }

  Address data;
  uint64_t size = 0;
};

cudaDataType CudaType(Dtype dtype);

// Lends cuBLAS handles that work on the routine's stream, in a workspace from its workbench.
class Blas {
 public:
  static absl::StatusOr<Blas> For(const Work& work);
  absl::Status Use(absl::FunctionRef<absl::Status(cublasHandle_t)> use) const;

 private:
  Blas(const Work& work, Address workspace, uint64_t size)
      : work_(work), workspace_(workspace), size_(size) {}

  const Work& work_;
  Address workspace_;
  uint64_t size_;
};

absl::Status Queue(const MatrixProduct&, const Work& work);
absl::Status Queue(const FourierTransform& transform, const Work& work);
absl::Status Queue(const CholeskyFactor&, const Work& work);
absl::Status Queue(const LuFactor&, const Work& work);
absl::Status Queue(const QrFactor&, const Work& work);
absl::Status Queue(const HermitianEigen&, const Work& work);
absl::Status Queue(const GeneralEigen&, const Work& work);
absl::Status Queue(const SingularValues&, const Work& work);

}  // namespace gpuferry::server::on_cuda
