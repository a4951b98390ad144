#include "server/engine/exec/gpu_scheduler.h"

#include <algorithm>

namespace gpuferry::server {

absl::Status GpuScheduler::Turn::Take(const Interrupt& interrupt) {
  GpuScheduler& all = scheduler_;
  const Stopwatch watch;
  absl::Status status;
  for (bool first = true; status.ok(); first = false) {
    {
      const absl::MutexLock lock(all.mutex_);
      all.ChargeHolders();
      if (first) all.Enqueue(*this);
      const bool next = all.Dispatch() == this;
      // Only the next in line has to notice that a holder has lapsed or a linger has ended.
      const absl::Duration linger = all.lingers_until_ - all.now_;
      const absl::Duration patience = !next                           ? PollPeriod(watch.elapsed())
                                      : linger > absl::ZeroDuration() ? linger
                                                                      : kQuantum;
      if (!granted_) woken_.WaitWithTimeout(&all.mutex_, patience);
      held_ = granted_;
      if (held_) {
        Renew(0);
        return status;
      }
    }
    status = interrupt();
  }
  held_ = true;  // It may have been granted meanwhile.
  Release();
  return status;
}

void GpuScheduler::Turn::Renew(int change_of_depth) {
  depth_ += change_of_depth;
  if (!held_) return;
  lapses_at_nanoseconds_ =
      absl::ToInt64Nanoseconds(scheduler_.clock_.elapsed() + (depth_ > 0 ? kLongestStep : kLapse));
}

bool GpuScheduler::Turn::IsOver() {
  Renew(0);
  GpuScheduler& all = scheduler_;
  const absl::MutexLock lock(all.mutex_);
  all.ChargeHolders();
  const Tenant& own = all.tenants_.at(&account_);
  if (!own.waiters.empty() && all.now_ - granted_at_ > kQuantum) return true;
  return std::ranges::any_of(all.tenants_, [&](const auto& other) {
    const Tenant& rival = other.second;
    return (all.rules_.mixes ? !rival.waiters.empty() : rival.IsActive()) &&
           rival.served + kQuantum < own.served;
  });
}

void GpuScheduler::Turn::Release() {
  if (!std::exchange(held_, false)) return;
  GpuScheduler& all = scheduler_;
  const absl::MutexLock lock(all.mutex_);
  all.ChargeHolders();
  Tenant& own = all.tenants_.at(&account_);
  (granted_ ? own.holders : own.waiters).remove(this);
  if (std::exchange(granted_, false)) {
    all.lingering_ = &account_;
    all.lingers_until_ = all.now_ + kLinger;
  }
  if (Turn* next = all.Dispatch()) next->woken_.Signal();
}

void GpuScheduler::ChargeHolders() {
  const absl::Duration before = std::exchange(now_, clock_.elapsed());
  absl::Duration least = absl::InfiniteDuration();
  for (auto& [account, tenant] : tenants_) {
    const bool lingered = account == lingering_ && before < lingers_until_;
    if (!tenant.holders.empty()) {
      const absl::Duration time = (now_ - before) * (rules_.mixes ? tenant.holders.size() : 1);
      tenant.served += time;
      tenant.holders.front()->account_.AddGpuTime(time);
    } else if (lingered) {
      tenant.served += std::min(now_, lingers_until_) - before;  // The others had to wait.
    }
    if (tenant.IsActive() || lingered) least = std::min(least, tenant.served);
  }
  if (least != absl::InfiniteDuration()) floor_ = std::max(floor_, least);
}

void GpuScheduler::Enqueue(Turn& turn) {
  const absl::Duration least = floor_ - kMaxCredit;
  std::erase_if(tenants_, [&](const auto& pair) {
    return !pair.second.IsActive() && pair.second.served <= least;
  });
  Tenant& tenant = tenants_[&turn.account_];
  tenant.served = std::max(tenant.served, least);
  turn.account_.name.empty() ? Grant(tenant, turn) : tenant.waiters.push_back(&turn);
}

void GpuScheduler::Grant(Tenant& tenant, Turn& turn) {
  tenant.holders.push_back(&turn);
  turn.granted_ = true;
  turn.granted_at_ = now_;
  turn.lapses_at_nanoseconds_ = absl::ToInt64Nanoseconds(now_ + kLapse);
  turn.woken_.Signal();
}

GpuScheduler::Turn* GpuScheduler::Dispatch() {
  while (true) {
    Tenant* next = nullptr;
    for (auto& [account, tenant] : tenants_) {
      if (!tenant.waiters.empty() && (next == nullptr || tenant.served < next->served))
        next = &tenant;
    }
    if (next == nullptr) return nullptr;
    if (!MayStart(*next)) return next->waiters.front();
    Grant(*next, *next->waiters.front());
    next->waiters.pop_front();
  }
}

bool GpuScheduler::MayStart(const Tenant& tenant) const {
  const auto has_not_lapsed = [now = absl::ToInt64Nanoseconds(now_)](const Turn* turn) {
    return now < turn->lapses_at_nanoseconds_;
  };
  size_t taken = 0;
  for (const auto& [account, other] : tenants_) {
    const bool lingers =
        account == lingering_ && now_ < lingers_until_ && other.served < tenant.served;
    const size_t places = std::ranges::count_if(other.holders, has_not_lapsed) + (lingers ? 1 : 0);
    if (places > 0 && &other != &tenant && !rules_.mixes) return false;
    taken += places;
  }
  return taken < rules_.width;
}

}  // namespace gpuferry::server
