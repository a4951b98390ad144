#pragma once

// What CUDA's numbers mean for the user. Nothing here calls CUDA.

#include <string>

#include "absl/status/status.h"

namespace gpuferry::server {

// 13000 gives "13.0".
std::string FormatCudaVersion(int version);

// Tells no driver, an old driver, no GPU and a wrong device number apart. CUDA itself reports the
// first two alike. `count_error` and `count` are the results of cudaGetDeviceCount.
absl::Status DiagnoseDriver(int driver_version, int count_error, int count, int ordinal);

absl::Status DiagnoseArchitecture(const std::string& name, int major, int minor);

// Some sandboxes and kernels refuse to pin shared pages. That is FAILED_PRECONDITION, on which
// clients take another path. A lack of memory and a lost GPU keep their codes.
absl::Status DiagnosePinning(const absl::Status& outcome);

// True for a cudaError_t that spoils the context for the rest of the process's life.
bool IsStickyCudaError(int error);

}  // namespace gpuferry::server
