#include "server/engine/quota/accounts.h"

#include <algorithm>

namespace gpuferry::server {

std::shared_ptr<Account> Accounts::Hold(const std::string& name) {
  const absl::MutexLock lock(mutex_);
  Entry& entry = entries_[name];
  if (!entry.account) ApplyQuota(*(entry.account = std::make_shared<Account>(name)));
  entry.since_call = Stopwatch();
  return entry.account;
}

std::shared_ptr<Account> Accounts::Find(const std::string& name) const {
  const absl::MutexLock lock(mutex_);
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : found->second.account;
}

std::vector<std::shared_ptr<const Account>> Accounts::All() const {
  const absl::MutexLock lock(mutex_);
  std::vector<std::shared_ptr<const Account>> all;
  all.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) all.push_back(entry.account);
  return all;
}

void Accounts::SetQuotas(QuotasByName quotas) {
  const absl::MutexLock lock(mutex_);
  quotas_ = std::move(quotas);
  for (const auto& [name, entry] : entries_) ApplyQuota(*entry.account);
}

void Accounts::ApplyQuota(Account& account) const {
  const auto own = quotas_.find(account.name);
  const Quota& quota = own == quotas_.end() ? usual_ : own->second;
  account.has_own_quota = own != quotas_.end();
  account.memory.set_limit(quota.memory_bytes);
  account.host_memory.set_limit(quota.host_memory_bytes);
  account.buffers.set_limit(quota.buffers);
  account.calls.set_limit(quota.calls);
  account.session_streams.set_limit(quota.calls);
}

void Accounts::DropIdle() {
  const absl::MutexLock lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) {
    const Entry& entry = next->second;
    const bool due = entries_.size() > kMaxKept || entry.since_call.elapsed() > absl::Hours(24);
    next = due && entry.IsIdle() ? entries_.erase(next) : std::next(next);
  }
}

size_t Accounts::CountActive() const {
  const absl::MutexLock lock(mutex_);
  return std::ranges::count_if(entries_, [](const auto& pair) { return !pair.second.IsIdle(); });
}

}  // namespace gpuferry::server
