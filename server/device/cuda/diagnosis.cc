#include "server/device/cuda/diagnosis.h"

#include <cuda_runtime_api.h>

#include "absl/strings/str_cat.h"

namespace gpuferry::server {

std::string FormatCudaVersion(int version) {
  return absl::StrCat(version / 1000, ".", version % 1000 / 10);
}

absl::Status DiagnoseDriver(int driver_version, int count_error, int count, int ordinal) {
  if (driver_version == 0 || count_error == cudaErrorStubLibrary) {
    return absl::FailedPreconditionError(
        "no NVIDIA driver was found; install driver 580 or newer, or in a container pass the GPU "
        "in (docker run --gpus all)");
  }
  if (driver_version < CUDART_VERSION / 1000 * 1000) {
    return absl::FailedPreconditionError(
        absl::StrCat("the NVIDIA driver is too old: it supports CUDA ",
                     FormatCudaVersion(driver_version), "; install driver 580 or newer"));
  }
  if (count_error == cudaErrorNoDevice || (count_error == cudaSuccess && count == 0)) {
    return absl::FailedPreconditionError(
        "the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  if (count_error != cudaSuccess) {
    return absl::FailedPreconditionError(absl::StrCat(
        "CUDA cannot start: ", cudaGetErrorString(static_cast<cudaError_t>(count_error))));
  }
  if (ordinal < 0 || ordinal >= count) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no GPU ", ordinal, "; the numbers go from 0 to ", count - 1));
  }
  return absl::OkStatus();
}

absl::Status DiagnoseArchitecture(const std::string& name, int major, int minor) {
  if (major * 10 + minor >= 75) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(name, " has compute capability ", major, ".",
                                                    minor,
                                                    "; CUDA 13 needs 7.5 (Turing) or newer"));
}

absl::Status DiagnosePinning(const absl::Status& outcome) {
  if (!absl::IsInternal(outcome)) return outcome;
  return absl::FailedPreconditionError(
      absl::StrCat("this GPU cannot use shared memory: ", outcome.message()));
}

bool IsStickyCudaError(int error) {
  switch (error) {
    case cudaErrorECCUncorrectable:
    case cudaErrorNvlinkUncorrectable:
    case cudaErrorUnknown:  // as after a suspend, or when the GPU falls off the bus
    case cudaErrorContained:
    case cudaErrorIllegalAddress:
    case cudaErrorLaunchTimeout:
    case cudaErrorAssert:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalInstruction:
    case cudaErrorMisalignedAddress:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorTensorMemoryLeak:
    case cudaErrorMpsClientTerminated:
    case cudaErrorExternalDevice:
      return true;
    default:
      return false;
  }
}

}  // namespace gpuferry::server
