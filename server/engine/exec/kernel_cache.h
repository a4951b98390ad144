#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

#include "server/device/device.h"
#include "server/engine/interrupt.h"

namespace gpuferry::server {

// Keeps the most recently used expression kernels. A caller compiles on its own thread with no
// lock held, so only those who want the same kernel, or a turn to compile, wait. Thread-safe.
class KernelCache {
 public:
  static constexpr size_t kCapacity = 256;

  explicit KernelCache(Device& device);

  absl::StatusOr<std::shared_ptr<const Kernel>> Get(const Program& program,
                                                    const Interrupt& interrupt);

  uint64_t compiled() const;

 private:
  struct Entry {
    std::shared_ptr<const Kernel> kernel;  // null while it is being compiled
    uint64_t last_use = 0;
  };

  // Returns the kernel for the caller to drop after it has unlocked: unloading can be slow.
  std::shared_ptr<const Kernel> EvictIfFull() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Device& device_;
  const int max_compiling_;
  mutable absl::Mutex mutex_;
  absl::CondVar compile_ended_;
  absl::flat_hash_map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  int compiling_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t uses_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t compiled_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gpuferry::server
