#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/synchronization/mutex.h"

#include "gpuferry/base/text.h"
#include "server/engine/quota/budget.h"

namespace gpuferry::server {

struct Quota {
  static constexpr uint64_t kNone = std::numeric_limits<uint64_t>::max();

  uint64_t memory_bytes = kNone;
  uint64_t host_memory_bytes = kNone;
  uint64_t buffers = kNone;
  uint64_t calls = kNone;
};

// What one identity holds. Thread-safe.
struct Account {
  explicit Account(std::string its_name = {}, const Quota& quota = {})
      : name(std::move(its_name)),
        memory(quota.memory_bytes),
        host_memory(quota.host_memory_bytes),
        buffers(quota.buffers),
        calls(quota.calls) {}

  // For messages.
  std::string Title() const { return name.empty() ? "the caller" : "identity " + Quote(name); }

  const std::string name;
  Budget memory;
  Budget host_memory;
  Budget buffers;
  Budget calls;
};

// An account for each identity that is active. Thread-safe.
class Accounts {
 public:
  explicit Accounts(const Quota& quota) : quota_(quota) {}

  std::shared_ptr<Account> Hold(const std::string& name) {
    const absl::MutexLock lock(mutex_);
    std::shared_ptr<Account>& account = accounts_[name];
    if (!account) account = std::make_shared<Account>(name, quota_);
    return account;
  }

  // Valid until the next DropIdle.
  Account& operator[](const std::string& name) { return *Hold(name); }

  // Drops the accounts that nobody holds and that have no buffer.
  void DropIdle() {
    const absl::MutexLock lock(mutex_);
    std::erase_if(accounts_, [](const auto& entry) {
      return entry.second.use_count() == 1 && entry.second->buffers.used() == 0;
    });
  }

  size_t count() const {
    const absl::MutexLock lock(mutex_);
    return accounts_.size();
  }

 private:
  const Quota quota_;
  mutable absl::Mutex mutex_;
  std::map<std::string, std::shared_ptr<Account>> accounts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpuferry::server
