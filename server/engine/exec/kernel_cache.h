#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/container/linked_hash_map.h"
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
  Device& device_;
  const size_t max_compiling_;
  mutable absl::Mutex mutex_;
  absl::CondVar compile_ended_;
  // The least recently used comes first.
  absl::linked_hash_map<std::string, std::shared_ptr<const Kernel>> kernels_
      ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<std::string> compiling_ ABSL_GUARDED_BY(mutex_);
  uint64_t compiled_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gpuferry::server
