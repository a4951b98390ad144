#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

#include "server/device/device.h"
#include "server/engine/interrupt.h"

namespace gpuferry::server {

class StagingPool;

// A piece of the pinned pool, with a twin of the same size in device memory. It still holds
// whatever its last user left.
class Slot {
 public:
  Slot() = default;
  Slot(Slot&& other) noexcept { Swap(other); }
  Slot& operator=(Slot other) noexcept {
    Swap(other);
    return *this;
  }
  ~Slot();

  std::byte* pinned() const;
  std::byte* twin() const;

  // Asks to keep the slot while waiting for a client. Only half of the pool can be lent, so that
  // stalled clients cannot starve the others.
  [[nodiscard]] bool TryLend();

 private:
  friend class StagingPool;
  Slot(StagingPool* pool, uint32_t index) : pool_(pool), index_(index) {}
  void Swap(Slot& other) noexcept;

  StagingPool* pool_ = nullptr;
  uint32_t index_ = 0;
  bool lent_ = false;
};

// A fixed number of equal slots, handed out first come, first served. Thread-safe.
class StagingPool {
 public:
  static constexpr uint64_t kMinBytes = 64 * kKiB;

  static absl::Status CheckSize(uint64_t size);
  // Rounds `size` down to whole slots.
  static absl::StatusOr<std::unique_ptr<StagingPool>> Create(Device& device, uint64_t size);

  StagingPool(std::unique_ptr<Memory> pinned, std::unique_ptr<Memory> twins, uint64_t slot_bytes);
  // Waits for every slot to come back.
  ~StagingPool();

  // Fails rather than wait or overtake a waiter.
  std::optional<Slot> TryAcquire();

  // The caller must hold no slot other than lent ones. That rule is what prevents deadlock.
  absl::StatusOr<Slot> Acquire(const Interrupt& interrupt);

  // Gives the pages of free slots back to the system, but for the `kept_bytes` that are next in
  // line. Only for a pool that is not really pinned.
  void ReleaseFreePages(uint64_t kept_bytes);

  uint64_t slot_bytes() const { return slot_bytes_; }
  uint32_t slots() const { return slots_; }
  uint32_t slots_in_use() const;
  // That has most of its pages. Finding it takes some milliseconds.
  std::optional<uint32_t> numa_node() const;

  // Of all calls that have found no slot free.
  struct Waits {
    uint64_t count = 0;
    absl::Duration time;
  };
  Waits waits() const;

 private:
  friend class Slot;
  struct Waiter {
    absl::CondVar served;
    std::optional<uint32_t> index;
  };

  void Release(uint32_t index, bool lent);

  const std::unique_ptr<Memory> pinned_;
  const std::unique_ptr<Memory> twins_;
  const uint64_t slot_bytes_;
  const uint32_t slots_;

  mutable absl::Mutex mutex_;
  // A stack, so that the slot still in the CPU's cache is used next. Empty while anyone waits.
  std::vector<uint32_t> free_ ABSL_GUARDED_BY(mutex_);
  std::list<Waiter*> waiters_ ABSL_GUARDED_BY(mutex_);
  uint32_t lent_ ABSL_GUARDED_BY(mutex_) = 0;
  Waits waits_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpuferry::server
