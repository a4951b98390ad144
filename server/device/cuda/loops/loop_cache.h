#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/linked_hash_map.h"
#include "absl/status/statusor.h"

#include "server/device/cuda/context.h"
#include "server/device/cuda/loops/arrangement.h"

namespace gpuferry::server::loops {

// When a loop is compiled. One that is too large for the interpreter always is, before it runs.
enum class CompileMode { kNever, kBackground, kFirst };

// From $GPUFERRY_COMPILE.
absl::StatusOr<CompileMode> ReadCompileMode();

// One variant of a loop. Its kernel stays loaded while this is held, and for work queued meanwhile.
class CachedKernel {
 public:
  CachedKernel(std::shared_ptr<const LoweredLoop> loop, const Variant& variant,
               CudaContext& context)
      : loop_(std::move(loop)), variant_(variant), library_(nullptr, {&context}) {}

  // Null until it has been compiled.
  const void* function() const { return function_.load(std::memory_order_acquire); }

 private:
  friend class LoopCache;

  const std::shared_ptr<const LoweredLoop> loop_;
  const Variant variant_;
  int64_t heat_ = 0;     // under the cache's lock
  bool queued_ = false;  // likewise
  std::once_flag once_;
  absl::Status status_;
  std::string code_;  // The driver may read it again for as long as the library is loaded.
  CudaOwner<cudaLibrary_t, cudaLibraryUnload> library_;
  std::atomic<const void*> function_ = nullptr;
};

// The loops and kernels that were used last. It compiles the hot ones on threads of its own, and is
// thread-safe.
class LoopCache {
 public:
  LoopCache(CudaContext& context, int architecture, CompileMode mode);
  ~LoopCache();

  std::shared_ptr<const LoweredLoop> Lower(const Loop& loop);

  // Notes that the loop is about to run on `points`. It waits for the compiler only if the mode
  // says so, or the interpreter cannot run the loop.
  absl::StatusOr<std::shared_ptr<CachedKernel>> Get(const std::shared_ptr<const LoweredLoop>& loop,
                                                    const Variant& variant, int64_t points);

 private:
  using KernelKey = std::pair<const LoweredLoop*, Variant>;

  void CompileQueued();
  absl::Status CompileOnce(const std::shared_ptr<CachedKernel>& kernel);
  absl::Status CompileAndLoad(CachedKernel& kernel);
  void UnloadUnused();

  CudaContext& context_;
  const int architecture_;
  const CompileMode mode_;
  std::atomic<bool> stopping_ = false;

  std::mutex mutex_;
  std::condition_variable queue_changed_;
  absl::linked_hash_map<std::string, std::shared_ptr<const LoweredLoop>> loops_;
  absl::linked_hash_map<KernelKey, std::shared_ptr<CachedKernel>> kernels_;
  std::deque<std::shared_ptr<CachedKernel>> queue_;
  std::vector<std::shared_ptr<CachedKernel>> loaded_;  // so that no other owner unloads one
  std::vector<std::thread> compilers_;
};

}  // namespace gpuferry::server::loops
