#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

#include "gpuferry/buffer_info.h"
#include "server/engine/memory/allocator.h"
#include "server/engine/memory/coverage.h"
#include "server/engine/quota/budget.h"

namespace gpuferry::server {

// An array in the daemon. Its memory lives as long as any BufferRef to it.
struct Buffer : std::enable_shared_from_this<Buffer> {
  ~Buffer();

  std::byte* data() const { return allocation.memory->data(); }
  uint64_t size() const { return allocation.memory->bytes().size(); }
  bool on_host() const { return kind != MemoryKind::kDevice; }
  bool shared() const { return kind == MemoryKind::kShared; }

  // Checks that `length` bytes from `offset` lie inside.
  absl::Status CheckRange(uint64_t offset, uint64_t length) const;

  // Lets it outlast this much idleness, if that is more than it would.
  void ExtendTtl(absl::Duration ttl) const;

  std::string id;
  ArraySpec spec;
  MemoryKind kind = MemoryKind::kDevice;
  const Account* account = nullptr;
  uint64_t evictions = 0;       // of the account, when it was made
  std::string owner;            // of a shared buffer: its local session
  Budget::Share account_count;  // the last share to go, as it keeps the account from being dropped
  Budget::Share count;
  Budget::Share shared_count;
  Allocation allocation;
  mutable std::atomic<std::chrono::steady_clock::time_point> last_used;
  mutable std::atomic<int64_t> asked_ttl_nanoseconds = 0;
  mutable std::atomic<bool> discarded = false;  // removed while it was pending
  mutable std::atomic<bool> given_up = false;   // freed by its owner
};

using BufferRef = std::shared_ptr<const Buffer>;

// The buffers that clients can name, and their expiry. To each account, those of the others do not
// exist. Thread-safe; must outlive every BufferRef.
class BufferTable {
 public:
  static constexpr uint32_t kMaxBuffers = 65536;
  // Each is a mapping of its own, and Linux allows a process only 65,530.
  static constexpr uint32_t kMaxSharedBuffers = 8192;

  struct Page {
    std::vector<BufferInfo> buffers;
    std::string next_token;
  };

  BufferTable(Allocator& allocator, absl::Duration ttl);
  ~BufferTable();

  // These make a buffer that nobody can name until it is published.
  absl::StatusOr<BufferRef> Allocate(Account& account, const ArraySpec& spec,
                                     MemoryKind kind = MemoryKind::kDevice);
  // Takes `allocation`, which is on the device and has the array's size, unless it fails.
  absl::StatusOr<BufferRef> Adopt(Account& account, const ArraySpec& spec, Allocation& allocation);
  // Such a buffer is not listed, does not expire, and only `owner` can free it.
  absl::StatusOr<BufferRef> AllocateShared(Account& account, const ArraySpec& spec,
                                           const std::string& owner, UniqueFd& file);
  // FreeOwnedBy(filler) frees the buffer for as long as it is pending.
  BufferInfo Publish(const BufferRef& buffer, bool pending = false, std::string filler = {});

  // A buffer does not expire while it is open, and closing it renews it.
  absl::StatusOr<BufferRef> Open(const Account& account, std::string_view id);
  // Unlike Open, this takes a pending buffer too. Follow it with FinishUpload or FailUpload.
  absl::StatusOr<BufferRef> OpenForUpload(const Account& account, std::string_view id);
  absl::StatusOr<BufferInfo> FinishUpload(const Buffer& buffer, uint64_t offset, uint64_t length);
  // Discards the buffer if it is pending.
  void FailUpload(const Buffer& buffer);

  absl::StatusOr<BufferInfo> Describe(const Account& account, std::string_view id) const;
  // Describes a buffer that is open, even if it has been freed since.
  BufferInfo Describe(const Buffer& buffer) const;
  absl::StatusOr<Page> List(const Account& account, uint32_t page_size,
                            std::string_view token) const;
  bool Renew(const Account& account, std::string_view id, absl::Duration ttl = {});
  absl::Status Free(const Account& account, std::string_view id, std::string_view owner = {});
  // Does not wait for the memory to be released.
  void FreeOwnedBy(std::string_view owner);
  // Those from before its last eviction. A client keeps the bytes of shared ones that it has
  // mapped.
  void FreeEvicted(const Account& account);

  // Of a buffer for which nobody has asked for more.
  absl::Duration ttl() const { return ttl_; }
  // Differs from one start of the daemon to the next.
  const std::string& id_prefix() const { return id_prefix_; }
  uint32_t count() const { return count_.used(); }

 private:
  struct Entry {
    BufferRef buffer;
    uint64_t sequence = 0;
    std::optional<Coverage> pending;
    std::string filler;
  };

  absl::StatusOr<std::shared_ptr<Buffer>> NewBuffer(Account& account, const ArraySpec& spec,
                                                    MemoryKind kind);
  absl::StatusOr<const Entry*> Find(const Account& account, std::string_view id) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status NotFound(const Account& account, std::string_view id) const;
  absl::Duration TtlOf(const Buffer& buffer) const;
  absl::Duration TimeLeft(const Entry& entry) const;
  BufferInfo DescribeEntry(const Entry& entry) const;
  absl::StatusOr<BufferRef> OpenEntry(const Account& account, std::string_view id,
                                      bool allow_pending);
  // Returns the reference, for the caller to drop after it has unlocked: freeing can be slow.
  BufferRef Remove(std::string_view id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns its size, if there was one.
  std::optional<uint64_t> DropOrphan();
  void ExpireUntilStopped();

  Allocator& allocator_;
  const absl::Duration ttl_;
  const std::string id_prefix_;
  Budget count_{kMaxBuffers};
  Budget shared_count_{kMaxSharedBuffers};

  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  // Ids by account name and sequence.
  std::map<std::pair<std::string_view, uint64_t>, std::string> order_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_sequence_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<BufferRef> orphans_ ABSL_GUARDED_BY(mutex_);  // of sessions that have ended
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread reaper_;
};

}  // namespace gpuferry::server
