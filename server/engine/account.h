#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <utility>

#include "absl/synchronization/mutex.h"

#include "gpuferry/text.h"
#include "server/engine/budget.h"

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

// An account for each identity that has called. They last as long as this does. Thread-safe.
class Accounts {
 public:
  explicit Accounts(const Quota& quota) : quota_(quota) {}

  Account& operator[](const std::string& name) {
    const absl::MutexLock lock(mutex_);
    return accounts_.try_emplace(name, name, quota_).first->second;
  }

 private:
  const Quota quota_;
  absl::Mutex mutex_;
  std::map<std::string, Account> accounts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpuferry::server
