#include "server/device/libraries/shared_library.h"

#include <dlfcn.h>

#include "absl/strings/str_cat.h"

namespace gpuferry::server {

absl::StatusOr<void*> SharedLibrary::FindSymbol(const std::string& name) {
  void* handle = handle_.load();
  // Threads that race here get the same handle.
  if (handle == nullptr) handle_ = handle = dlopen(soname_, RTLD_LAZY | RTLD_LOCAL);
  if (handle == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        "this needs ", product_, ", and the daemon cannot load ", soname_, " (", dlerror(),
        "); install the full package rather than the slim one, or the wheel with its extra `cuda`, "
        "or put the library on its path"));
  }
  if (void* symbol = dlsym(handle, name.c_str())) return symbol;
  return absl::FailedPreconditionError(
      absl::StrCat("the daemon's ", soname_, " lacks ", name, "; install a newer ", product_));
}

}  // namespace gpuferry::server
