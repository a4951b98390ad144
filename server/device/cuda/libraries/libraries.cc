#include "server/device/cuda/libraries/libraries.h"

#include <cufft.h>

#include <variant>

#include "absl/strings/str_cat.h"

#include "server/device/cuda/libraries/routines.h"

namespace gpuferry::server::on_cuda {

struct Libraries::Pools {
  explicit Pools(CudaContext& context)
      : blas(context, kMaxHandles), solver(context, kMaxHandles), plans(context, kMaxPlans) {}
  HandlePool blas, solver, plans;
};

Libraries::Libraries(CudaContext& context)
    : context_(context), pools_(std::make_unique<Pools>(context)) {}

Libraries::~Libraries() = default;

absl::Status Libraries::Run(const RoutineCall& call, cudaStream_t stream, Workbench& workbench) {
  const Work work = {call,         stream,         workbench,    context_,
                     pools_->blas, pools_->solver, pools_->plans};
  return std::visit(
      [&](const auto& routine) {
        if constexpr (requires { Queue(routine, work); }) {
          return Queue(routine, work);
        } else {
          return absl::InternalError("no library has this routine");
        }
      },
      call.routine);
}

std::string Work::Typed(std::string_view prefix, std::string_view function) const {
  std::string name = absl::StrCat(prefix, std::string(1, BlasLetter(dtype())), function);
  // Orthogonal matrices are called unitary when they are complex.
  if (IsComplex(dtype()) && function.starts_with("or")) name.replace(prefix.size() + 1, 2, "un");
  return name;
}

absl::Status Work::Failure(const SharedLibrary& library, const std::string& name, int code) const {
  // The cause may be a fault that ends the context.
  GF_RETURN_IF_ERROR(context.Call("work on the GPU", cudaStreamSynchronize, stream));
  // cuSOLVER's code is cuFFT's.
  const int no_memory =
      &library == &cublas ? int{CUBLAS_STATUS_ALLOC_FAILED} : int{CUFFT_ALLOC_FAILED};
  if (code == no_memory) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the GPU has too little free memory for ", name));
  }
  return absl::InternalError(absl::StrCat(name, " failed with status ", code, " for ",
                                          NameOf(dtype()), " of shape ",
                                          Format(call.inputs[0].layout.shape)));
}

absl::StatusOr<Address> Work::Scratch(uint64_t size) const {
  GF_ASSIGN_OR_RETURN(std::byte* const bytes, workbench.Scratch(std::max<uint64_t>(size, 256)));
  return Address{bytes};
}

absl::Status Work::Copy(void* to, const void* from, uint64_t size) const {
  return context.Call("a copy", cudaMemcpyAsync, to, from, size, cudaMemcpyDefault, stream);
}

absl::Status Work::Clear(void* to, uint64_t size) const {
  return context.Call("clearing memory", cudaMemsetAsync, to, 0, size, stream);
}

cudaDataType CudaType(Dtype dtype) {
  if (IsComplex(dtype)) return dtype == Dtype::kComplex64 ? CUDA_C_32F : CUDA_C_64F;
  return dtype == Dtype::kFloat32 ? CUDA_R_32F : CUDA_R_64F;
}

}  // namespace gpuferry::server::on_cuda
