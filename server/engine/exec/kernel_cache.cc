#include "server/engine/exec/kernel_cache.h"

#include <algorithm>

#include "gpuferry/base/cpus.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::server {

KernelCache::KernelCache(Device& device)
    : device_(device), max_compiling_(std::clamp(UsableCpus() / 2, 2, 8)) {}

absl::StatusOr<std::shared_ptr<const Kernel>> KernelCache::Get(const Program& program,
                                                               const Interrupt& interrupt) {
  const std::string key = program.Key();
  while (true) {
    {
      const absl::MutexLock lock(mutex_);
      if (const auto found = kernels_.find(key); found != kernels_.end()) {
        kernels_.splice(kernels_.end(), kernels_, found);
        return found->second;
      }
      if (compiling_.size() < max_compiling_ && compiling_.insert(key).second) break;
      compile_ended_.WaitWithTimeout(&mutex_, absl::Milliseconds(10));
    }
    GF_RETURN_IF_ERROR(Annotate(interrupt(), "while waiting for the compiler"));
  }

  absl::StatusOr<std::shared_ptr<const Kernel>> kernel =
      device_.GetKernel(ExpressionKernel{program});
  std::shared_ptr<const Kernel> evicted;  // outlives the lock, since unloading can be slow
  const absl::MutexLock lock(mutex_);
  compiling_.erase(key);
  compile_ended_.SignalAll();
  if (!kernel.ok()) return kernel;
  ++compiled_;
  kernels_.emplace(key, *kernel);
  if (kernels_.size() > kCapacity) {
    evicted = std::move(kernels_.front().second);
    kernels_.pop_front();
  }
  return kernel;
}

uint64_t KernelCache::compiled() const {
  const absl::MutexLock lock(mutex_);
  return compiled_;
}

}  // namespace gpuferry::server
