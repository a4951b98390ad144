#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"

#include "gpuferry/timing.h"
#include "server/engine/quota/account.h"

namespace gpuferry::server {

using QuotasByName = std::map<std::string, Quota>;

// An account for each identity that has called lately. Thread-safe.
class Accounts {
 public:
  // Beyond this many, idle accounts are not kept.
  static constexpr size_t kMaxKept = 4096;

  explicit Accounts(const Quota& usual) : usual_(usual) {}

  // Opens the account if need be.
  std::shared_ptr<Account> Hold(const std::string& name);
  // Valid until the next DropIdle.
  Account& operator[](const std::string& name) { return *Hold(name); }
  // Null if there is none.
  std::shared_ptr<Account> Find(const std::string& name) const;
  // By name.
  std::vector<std::shared_ptr<const Account>> All() const;

  // These identities get these quotas from now on, and all others the usual one.
  void SetQuotas(QuotasByName quotas);
  const Quota& usual_quota() const { return usual_; }

  // Drops the accounts that have had no buffer and no call for a day.
  void DropIdle();
  // Of those with a buffer or a call.
  size_t CountActive() const;

 private:
  struct Entry {
    bool IsIdle() const { return account.use_count() == 1 && account->buffers.used() == 0; }

    std::shared_ptr<Account> account;
    Stopwatch since_call;
  };

  void ApplyQuota(Account& account) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Quota usual_;
  mutable absl::Mutex mutex_;
  QuotasByName quotas_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpuferry::server
