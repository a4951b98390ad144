#include "client/cpp/src/transport/shm/shared_slot_pool.h"

#include "client/cpp/src/transport/shm/shm_session.h"

namespace gpuferry {

bool SharedSlotPool::GiveWay() {
  const std::lock_guard lock(mutex_);
  if (claims_.use_count() > 1 || idle_.empty()) return false;
  for (; !idle_.empty(); idle_.pop_back(), --count_, --made_) session_.FreeLater(idle_.back().info);
  return true;
}

absl::StatusOr<SharedSlotPool::Claim> SharedSlotPool::Prepare(CallContext& context) {
  Claim claim = claims_;
  {
    const std::lock_guard lock(mutex_);
    most_ = threads_;  // The daemon may have room again.
    if (made_ > 0) return claim;
  }
  GF_RETURN_IF_ERROR(WithSlot(context, [](SharedRegion&) { return absl::OkStatus(); }));
  return claim;
}

absl::Status SharedSlotPool::WithSlot(CallContext& context,
                                      absl::FunctionRef<absl::Status(SharedRegion&)> use) {
  GF_ASSIGN_OR_RETURN(SharedRegion slot, Take(context));
  absl::Status status = use(slot);
  // After a failed call the daemon may still be writing the slot, so it is never used again.
  if (!status.ok()) session_.FreeLater(slot.info);
  const std::lock_guard lock(mutex_);
  if (status.ok()) {
    idle_.push_back(std::move(slot));
  } else {
    --count_;
    --made_;
  }
  changed_.notify_one();
  return status;
}

absl::StatusOr<SharedRegion> SharedSlotPool::Take(CallContext& context) {
  std::unique_lock lock(mutex_);
  while (idle_.empty()) {
    GF_RETURN_IF_ERROR(context.Check());
    // Pinning goes no faster side by side, and each slot can work as soon as it is made.
    if (count_ >= most_ || count_ > made_) {
      changed_.wait_for(lock, std::chrono::milliseconds(20));
      continue;
    }
    ++count_;
    lock.unlock();
    absl::StatusOr<SharedRegion> slot =
        session_.Create({Dtype::kUint8, {kSlotBytes}}, context.limits());
    lock.lock();
    changed_.notify_one();
    if (slot.ok()) {
      ++made_;
      return slot;
    }
    --count_;
    // The daemon is draining, has no room or cannot pin more.
    const bool no_more = absl::IsUnavailable(slot.status()) ||
                         absl::IsResourceExhausted(slot.status()) ||
                         absl::IsFailedPrecondition(slot.status());
    if (count_ == 0 || !no_more) return slot;
    most_ = count_;  // Make do with the slots there are.
  }
  SharedRegion slot = std::move(idle_.back());
  idle_.pop_back();
  return slot;
}

}  // namespace gpuferry
