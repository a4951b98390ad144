#include "server/engine/exec/bulk_scheduler.h"

#include <algorithm>

#include "gpuferry/base/text.h"

namespace gpuferry::server {
namespace {

constexpr absl::Duration kInterruptPeriod = absl::Milliseconds(100);

}  // namespace

bool BulkScheduler::Holder::TakeIfFree() {
  const auto first = std::ranges::min_element(scheduler_.ends_);
  const Clock::time_point now = Clock::now();
  if (*first > now) return false;
  index_ = first - scheduler_.ends_.begin();
  end_ = *first = now + scheduler_.length_;
  return true;
}

bool BulkScheduler::Holder::TryHold() {
  if (Clock::now() < end_) return true;
  const absl::MutexLock lock(scheduler_.mutex_);
  return scheduler_.waiters_.empty() && TakeIfFree();
}

absl::Status BulkScheduler::Holder::Wait(const Interrupt& interrupt) {
  absl::CondVar woken;
  absl::Status status;
  const absl::MutexLock lock(scheduler_.mutex_);
  std::list<absl::CondVar*>& waiters = scheduler_.waiters_;
  const auto place = waiters.insert(waiters.end(), &woken);
  const size_t turns = scheduler_.ends_.size();
  crowding_ = std::max(crowding_, 1 + (waiters.size() + turns / 2) / turns);
  while (status.ok() && (place != waiters.begin() || !TakeIfFree())) {
    absl::Duration patience = kInterruptPeriod;
    if (place == waiters.begin()) {
      patience =
          std::min(patience, absl::FromChrono(std::ranges::min(scheduler_.ends_) - Clock::now()));
    }
    woken.WaitWithTimeout(&scheduler_.mutex_, patience);
    scheduler_.mutex_.unlock();
    status = interrupt();
    scheduler_.mutex_.lock();
  }
  waiters.erase(place);
  if (!waiters.empty()) waiters.front()->Signal();
  return Annotate(status, "while waiting for other transfers");
}

void BulkScheduler::Holder::Release() {
  if (Clock::now() >= end_) return;
  const absl::MutexLock lock(scheduler_.mutex_);
  if (scheduler_.ends_[index_] == end_) scheduler_.ends_[index_] = {};
  end_ = {};
  if (!scheduler_.waiters_.empty()) scheduler_.waiters_.front()->Signal();
}

}  // namespace gpuferry::server
