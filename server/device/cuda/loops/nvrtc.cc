#include "server/device/cuda/loops/nvrtc.h"

#include <nvrtc.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "server/device/cuda/loops/headers.h"

namespace gpuferry::server::loops {
namespace {

absl::Status Check(nvrtcResult result) {
  if (result == NVRTC_SUCCESS) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("NVRTC failed: ", nvrtcGetErrorString(result)));
}

template <typename GetSize, typename Get>
absl::StatusOr<std::string> Read(nvrtcProgram program, GetSize get_size, Get get) {
  size_t size = 0;
  GF_RETURN_IF_ERROR(Check(get_size(program, &size)));
  std::string bytes(size, 0);
  GF_RETURN_IF_ERROR(Check(get(program, bytes.data())));
  return bytes;
}

int ShouldStop(void* stop, void*) { return *static_cast<std::atomic<bool>*>(stop) ? 1 : 0; }

}  // namespace

absl::StatusOr<std::string> CompileSource(const std::string& source, int architecture,
                                          const std::atomic<bool>& stop) {
  int count = 0;
  GF_RETURN_IF_ERROR(Check(nvrtcGetNumSupportedArchs(&count)));
  std::vector<int> known(count);
  GF_RETURN_IF_ERROR(Check(nvrtcGetSupportedArchs(known.data())));
  const bool native = std::ranges::count(known, architecture) > 0;
  const std::string target = native ? absl::StrCat("-arch=sm_", architecture) : "-arch=compute_75";

  nvrtcProgram handle = nullptr;
  GF_RETURN_IF_ERROR(Check(nvrtcCreateProgram(
      &handle, source.c_str(), "loop.cu", std::size(kHeaderNames), kHeaderTexts, kHeaderNames)));
  const std::unique_ptr<nvrtcProgram, nvrtcResult (*)(nvrtcProgram*)> owner(&handle,
                                                                            nvrtcDestroyProgram);
  GF_RETURN_IF_ERROR(
      Check(nvrtcSetFlowCallback(handle, ShouldStop, const_cast<std::atomic<bool>*>(&stop))));
  // NumPy rounds a * b + c twice, so the compiler must not fuse it.
  const char* options[] = {target.c_str(), "-std=c++20", "-default-device", "--fmad=false"};
  if (absl::Status status = Check(nvrtcCompileProgram(handle, std::size(options), options));
      !status.ok()) {
    const std::string log = Read(handle, nvrtcGetProgramLogSize, nvrtcGetProgramLog).value_or("");
    return absl::InternalError(absl::StrCat(status.message(), ": ", Quote(log, 1000)));
  }
  return native ? Read(handle, nvrtcGetCUBINSize, nvrtcGetCUBIN)
                : Read(handle, nvrtcGetPTXSize, nvrtcGetPTX);
}

}  // namespace gpuferry::server::loops
