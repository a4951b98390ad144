#include "server/device/cpu/libraries/openblas.h"

#include "absl/base/call_once.h"
#include "absl/synchronization/mutex.h"

namespace gpuferry::server::on_cpu {
namespace {

constexpr int kMaxCallers = 32;

constinit absl::Mutex mutex(absl::kConstInit);  // NOLINT(bugprone-throwing-static-initialization)
int callers = 0;

bool HasRoom(int* count) { return *count < kMaxCallers; }

}  // namespace

absl::StatusOr<SharedLibrary*> OpenBlas() {
  static constinit SharedLibrary library("OpenBLAS", "libopenblas.so.0");
  static constinit absl::once_flag once;
  GF_ASSIGN_OR_RETURN(auto* const set_threads, library.Find<void(int)>("openblas_set_num_threads"));
  // Each stream computes on its own thread. With the library's pool, callers would wait for each
  // other, and results would depend on the number of cores.
  absl::call_once(once, set_threads, 1);
  return &library;
}

OpenBlasTurn::OpenBlasTurn() {
  const absl::MutexLock lock(mutex, absl::Condition(HasRoom, &callers));
  ++callers;
}

OpenBlasTurn::~OpenBlasTurn() {
  const absl::MutexLock lock(mutex);
  --callers;
}

}  // namespace gpuferry::server::on_cpu
