#include "server/engine/memory/staging_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "gpuferry/timing.h"
#include "server/device/host_memory.h"
#include "server/device/numa.h"

namespace gpuferry::server {
namespace {

constexpr uint64_t kMaxSlotBytes = 2 * kMiB;

}  // namespace

Slot::~Slot() {
  if (pool_ != nullptr) pool_->Release(index_, lent_);
}

std::byte* Slot::pinned() const { return pool_->pinned_->data() + index_ * pool_->slot_bytes_; }

std::byte* Slot::twin() const { return pool_->twins_->data() + index_ * pool_->slot_bytes_; }

bool Slot::TryLend() {
  const absl::MutexLock lock(pool_->mutex_);
  if (!lent_ && pool_->lent_ < pool_->slots_ / 2) {
    ++pool_->lent_;
    lent_ = true;
  }
  return lent_;
}

void Slot::Swap(Slot& other) noexcept {
  std::swap(pool_, other.pool_);
  std::swap(index_, other.index_);
  std::swap(lent_, other.lent_);
}

absl::Status StagingPool::CheckSize(uint64_t size) {
  if (const uint64_t most = HostMemoryBytes() / 2; size < kMinBytes || size > most) {
    return absl::InvalidArgumentError(
        absl::StrCat("the pinned pool cannot be ", FormatBytes(size), "; it takes from ",
                     FormatBytes(kMinBytes), " to half of the RAM, which is ", FormatBytes(most)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<StagingPool>> StagingPool::Create(Device& device, uint64_t size) {
  GF_RETURN_IF_ERROR(CheckSize(size));
  const uint64_t slot_bytes = std::min(kMaxSlotBytes, std::bit_floor(size / 4));
  size -= size % slot_bytes;
  GF_ASSIGN_OR_RETURN(auto pinned, device.AllocatePinned(size));
  GF_ASSIGN_OR_RETURN(auto twins, device.AllocateDevice(size));
  return std::make_unique<StagingPool>(std::move(pinned), std::move(twins), slot_bytes);
}

StagingPool::StagingPool(std::unique_ptr<Memory> pinned, std::unique_ptr<Memory> twins,
                         uint64_t slot_bytes)
    : pinned_(std::move(pinned)),
      twins_(std::move(twins)),
      slot_bytes_(slot_bytes),
      slots_(pinned_->bytes().size() / slot_bytes) {
  for (uint32_t index = slots_; index > 0; --index) free_.push_back(index - 1);
}

std::optional<uint32_t> StagingPool::numa_node() const { return NumaNodeOf(pinned_->data()); }

StagingPool::~StagingPool() {
  const auto all_back = [this] { return free_.size() == slots_; };
  const absl::MutexLock lock(mutex_, absl::Condition(&all_back));
}

std::optional<Slot> StagingPool::TryAcquire() {
  const absl::MutexLock lock(mutex_);
  if (free_.empty()) return std::nullopt;
  const uint32_t index = free_.back();
  free_.pop_back();
  return Slot(this, index);
}

absl::StatusOr<Slot> StagingPool::Acquire(const Interrupt& interrupt) {
  Waiter waiter;
  const absl::MutexLock lock(mutex_);
  if (free_.empty()) {
    waiters_.push_back(&waiter);
    ++waits_.count;
  } else {
    waiter.index = free_.back();
    free_.pop_back();
  }
  for (const Stopwatch whole; !waiter.index;) {
    const Stopwatch watch;
    waiter.served.WaitWithTimeout(&mutex_, PollPeriod(whole.elapsed()));
    waits_.time += watch.elapsed();
    if (waiter.index) break;
    mutex_.unlock();  // The interrupt may release lent slots.
    const absl::Status status = interrupt();
    mutex_.lock();
    if (!status.ok() && !waiter.index) {
      waiters_.remove(&waiter);
      return Annotate(status, "while waiting for a pinned slot");
    }
  }
  return Slot(this, *waiter.index);
}

void StagingPool::ReleaseFreePages(uint64_t kept_bytes) {
  const absl::MutexLock lock(mutex_);
  for (size_t i = 0; i + kept_bytes / slot_bytes_ < free_.size(); ++i) {
    for (const Memory* memory : {pinned_.get(), twins_.get()}) {
      madvise(memory->data() + free_[i] * slot_bytes_, slot_bytes_, MADV_DONTNEED);
    }
  }
}

uint32_t StagingPool::slots_in_use() const {
  const absl::MutexLock lock(mutex_);
  return slots_ - free_.size();
}

StagingPool::Waits StagingPool::waits() const {
  const absl::MutexLock lock(mutex_);
  return waits_;
}

void StagingPool::Release(uint32_t index, bool lent) {
  const absl::MutexLock lock(mutex_);
  if (lent) --lent_;
  if (waiters_.empty()) {
    free_.push_back(index);
    return;
  }
  waiters_.front()->index = index;
  waiters_.front()->served.Signal();
  waiters_.pop_front();
}

}  // namespace gpuferry::server
