#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

#include "gpuferry/timing.h"
#include "server/engine/quota/account.h"

namespace gpuferry::server {

class ArraySession;

// The sessions that are open, and those that wait for their client to come back. To each account,
// those of the others do not exist. Thread-safe.
class SessionTable {
 public:
  static constexpr uint32_t kMaxSessions = 1024;

  struct Entry {
    ~Entry();

    std::string id;
    const Account* account = nullptr;
    Budget::Share account_count;  // keeps the account from being dropped
    Budget::Share account_sessions;
    Budget::Share count;
    // Counts the streams that it has had. An earlier one has to leave.
    std::atomic<uint64_t> streams = 1;
    std::optional<Stopwatch> parked;  // guarded by the table, like the next
    absl::Duration ttl;

    absl::Mutex mutex;  // held for a request; guards the rest
    std::unique_ptr<ArraySession> session;
    uint64_t requests_done = 0;
    absl::Status unreported;  // the first error since the last response
  };

  // One stream's hold on a session.
  struct Attachment {
    bool IsCurrent() const { return entry->streams == stream; }

    std::shared_ptr<Entry> entry;
    uint64_t stream;
  };

  absl::StatusOr<Attachment> Add(Account& account, std::unique_ptr<ArraySession> session);
  absl::StatusOr<Attachment> Resume(const Account& account, std::string_view id);
  // Keeps the session for that long, or ends it; unless a later stream has it.
  void Leave(const Attachment& attachment, std::optional<absl::Duration> ttl);
  // None of them can be resumed any more. One that is open lasts until its stream ends.
  void DropAllOf(const Account& account);
  void DropExpired();

  uint32_t count() const { return count_.used(); }

 private:
  void DropIf(absl::FunctionRef<bool(const Entry&)> condition);

  Budget count_{kMaxSessions};
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<Entry>> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpuferry::server
