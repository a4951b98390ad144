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
      const auto found = entries_.find(key);
      if (found != entries_.end() && found->second.kernel) {
        found->second.last_use = ++uses_;
        return found->second.kernel;
      }
      if (found == entries_.end() && compiling_ < max_compiling_) {
        entries_.emplace(key, Entry());
        ++compiling_;
        break;
      }
      compile_ended_.WaitWithTimeout(&mutex_, absl::Milliseconds(10));
    }
    GF_RETURN_IF_ERROR(Annotate(interrupt(), "while waiting for the compiler"));
  }

  absl::StatusOr<std::shared_ptr<const Kernel>> kernel =
      device_.GetKernel(ExpressionKernel{program});
  std::shared_ptr<const Kernel> evicted;
  const absl::MutexLock lock(mutex_);
  --compiling_;
  compile_ended_.SignalAll();
  if (kernel.ok()) {
    entries_[key] = {*kernel, ++uses_};
    ++compiled_;
    evicted = EvictIfFull();
  } else {
    entries_.erase(key);
  }
  return kernel;
}

uint64_t KernelCache::compiled() const {
  const absl::MutexLock lock(mutex_);
  return compiled_;
}

std::shared_ptr<const Kernel> KernelCache::EvictIfFull() {
  if (entries_.size() - compiling_ <= kCapacity) return nullptr;
  const auto oldest = std::ranges::min_element(entries_, {}, [](const auto& entry) {
    return entry.second.kernel ? entry.second.last_use : UINT64_MAX;
  });
  return std::move(entries_.extract(oldest).mapped().kernel);
}

}  // namespace gpuferry::server
