#include "server/device/cuda/loops/nvrtc.h"

#include <nvrtc.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "server/device/cuda/loops/headers.h"
#include "server/device/libraries/shared_library.h"

namespace gpuferry::server::loops {
namespace {

constinit SharedLibrary library("NVRTC", "libnvrtc.so.13");

// Calls a function of the library, with its arguments checked against the declaration.
#define GF_NVRTC(function, ...) Call<decltype(function)>(#function, __VA_ARGS__)

template <typename Function, typename... Args>
absl::Status Call(const char* name, Args... args) {
  GF_ASSIGN_OR_RETURN(Function* const function, library.Find<Function>(name));
  const nvrtcResult result = function(args...);
  if (result == NVRTC_SUCCESS) return absl::OkStatus();
  GF_ASSIGN_OR_RETURN(auto* const describe,
                      library.Find<decltype(nvrtcGetErrorString)>("nvrtcGetErrorString"));
  return absl::InternalError(absl::StrCat("NVRTC failed: ", describe(result)));
}

// `what` is CUBIN, PTX or ProgramLog, whose functions have the same form.
absl::StatusOr<std::string> Read(nvrtcProgram program, const std::string& what) {
  const std::string get = "nvrtcGet" + what;
  size_t size = 0;
  GF_RETURN_IF_ERROR(Call<decltype(nvrtcGetPTXSize)>((get + "Size").c_str(), program, &size));
  std::string bytes(size, 0);
  GF_RETURN_IF_ERROR(Call<decltype(nvrtcGetPTX)>(get.c_str(), program, bytes.data()));
  return bytes;
}

void Destroy(nvrtcProgram* program) { GF_NVRTC(nvrtcDestroyProgram, program).IgnoreError(); }

int ShouldStop(void* stop, void*) { return *static_cast<std::atomic<bool>*>(stop) ? 1 : 0; }

}  // namespace

absl::StatusOr<std::string> CompileSource(const std::string& source, int architecture,
                                          const std::atomic<bool>& stop) {
  int count = 0;
  GF_RETURN_IF_ERROR(GF_NVRTC(nvrtcGetNumSupportedArchs, &count));
  std::vector<int> known(count);
  GF_RETURN_IF_ERROR(GF_NVRTC(nvrtcGetSupportedArchs, known.data()));
  const bool native = std::ranges::count(known, architecture) > 0;
  const std::string target = native ? absl::StrCat("-arch=sm_", architecture) : "-arch=compute_75";

  nvrtcProgram handle = nullptr;
  GF_RETURN_IF_ERROR(GF_NVRTC(nvrtcCreateProgram, &handle, source.c_str(), "loop.cu",
                              std::size(kHeaderNames), kHeaderTexts, kHeaderNames));
  const std::unique_ptr<nvrtcProgram, void (*)(nvrtcProgram*)> owner(&handle, Destroy);
  GF_RETURN_IF_ERROR(
      GF_NVRTC(nvrtcSetFlowCallback, handle, ShouldStop, const_cast<std::atomic<bool>*>(&stop)));
  // NumPy rounds a * b + c twice, so the compiler must not fuse it.
  const char* options[] = {target.c_str(), "-std=c++20", "-default-device", "--fmad=false"};
  if (absl::Status status = GF_NVRTC(nvrtcCompileProgram, handle, std::size(options), options);
      !status.ok()) {
    const std::string log = Read(handle, "ProgramLog").value_or("");
    return absl::InternalError(absl::StrCat(status.message(), ": ", Quote(log, 1000)));
  }
  return Read(handle, native ? "CUBIN" : "PTX");
}

}  // namespace gpuferry::server::loops
