#include "server/engine/turns.h"

#include <algorithm>

#include "gpuferry/text.h"

namespace gpuferry::server {
namespace {

constexpr absl::Duration kInterruptPeriod = absl::Milliseconds(100);

}  // namespace

bool Turns::Holder::TakeIfFree() {
  const auto first = std::ranges::min_element(turns_.ends_);
  const Clock::time_point now = Clock::now();
  if (*first > now) return false;
  index_ = first - turns_.ends_.begin();
  end_ = *first = now + turns_.length_;
  return true;
}

bool Turns::Holder::TryHold() {
  if (Clock::now() < end_) return true;
  const absl::MutexLock lock(turns_.mutex_);
  return turns_.waiters_.empty() && TakeIfFree();
}

absl::Status Turns::Holder::Wait(const Interrupt& interrupt) {
  absl::CondVar woken;
  absl::Status status;
  const absl::MutexLock lock(turns_.mutex_);
  std::list<absl::CondVar*>& waiters = turns_.waiters_;
  const auto place = waiters.insert(waiters.end(), &woken);
  const size_t turns = turns_.ends_.size();
  crowding_ = std::max(crowding_, 1 + (waiters.size() + turns / 2) / turns);
  while (status.ok() && (place != waiters.begin() || !TakeIfFree())) {
    absl::Duration patience = kInterruptPeriod;
    if (place == waiters.begin()) {
      patience =
          std::min(patience, absl::FromChrono(std::ranges::min(turns_.ends_) - Clock::now()));
    }
    woken.WaitWithTimeout(&turns_.mutex_, patience);
    turns_.mutex_.unlock();
    status = interrupt();
    turns_.mutex_.lock();
  }
  waiters.erase(place);
  if (!waiters.empty()) waiters.front()->Signal();
  return Annotate(status, "while waiting for other transfers");
}

void Turns::Holder::Release() {
  if (Clock::now() >= end_) return;
  const absl::MutexLock lock(turns_.mutex_);
  if (turns_.ends_[index_] == end_) turns_.ends_[index_] = {};
  end_ = {};
  if (!turns_.waiters_.empty()) turns_.waiters_.front()->Signal();
}

}  // namespace gpuferry::server
