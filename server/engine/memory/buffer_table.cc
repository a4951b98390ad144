#include "server/engine/memory/buffer_table.h"

#include <sys/mman.h>

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "gpuferry/timing.h"
#include "server/engine/memory/random_token.h"

namespace gpuferry::server {
namespace {

constexpr size_t kPrefixBytes = 4;
constexpr size_t kSecretBytes = 16;
constexpr size_t kIdLength = 2 * (kPrefixBytes + kSecretBytes);
constexpr size_t kMaxPendingRuns = 1024;

void Touch(const Buffer& buffer) { buffer.last_used = std::chrono::steady_clock::now(); }

absl::Duration IdleTime(const Buffer& buffer) {
  return absl::FromChrono(std::chrono::steady_clock::now() - buffer.last_used.load());
}

// `buffer` is the table's own reference.
bool CanExpire(const BufferRef& buffer) { return buffer.use_count() == 1 && buffer->owner.empty(); }

}  // namespace

Buffer::~Buffer() {
  // Otherwise a client that forgets to unmap would keep pages that count against the daemon.
  if (given_up) madvise(data(), size(), MADV_REMOVE);
}

absl::Status Buffer::CheckRange(uint64_t offset, uint64_t length) const {
  if (offset <= size() && length <= size() - offset) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat(length, " bytes at offset ", offset,
                                            " end past the buffer, which has ", size(), " bytes"));
}

void Buffer::ExtendTtl(absl::Duration ttl) const {
  asked_ttl_nanoseconds = std::max(asked_ttl_nanoseconds.load(), absl::ToInt64Nanoseconds(ttl));
}

BufferTable::BufferTable(Allocator& allocator, absl::Duration ttl)
    : allocator_(allocator),
      ttl_(ttl),
      id_prefix_(RandomToken(kPrefixBytes)),
      reaper_([this] { ExpireUntilStopped(); }) {}

BufferTable::~BufferTable() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
}

absl::StatusOr<BufferRef> BufferTable::Allocate(Account& account, const ArraySpec& spec,
                                                MemoryKind kind) {
  if (kind == MemoryKind::kShared) {
    return absl::InvalidArgumentError("only CreateBuffer can make a shared buffer");
  }
  GF_ASSIGN_OR_RETURN(const uint64_t size, spec.SizeBytes());
  GF_ASSIGN_OR_RETURN(auto buffer, NewBuffer(account, spec, kind));
  GF_ASSIGN_OR_RETURN(
      buffer->allocation,
      allocator_.Allocate(account, buffer->on_host() ? Placement::kPinned : Placement::kDevice,
                          size));
  return buffer;
}

absl::StatusOr<BufferRef> BufferTable::Adopt(Account& account, const ArraySpec& spec,
                                             Allocation& allocation) {
  GF_ASSIGN_OR_RETURN(auto buffer, NewBuffer(account, spec, MemoryKind::kDevice));
  buffer->allocation = std::move(allocation);
  // A tiny array of a session counts as a page, but buffers are limited in number instead.
  buffer->allocation.share.ShrinkTo(buffer->size());
  buffer->allocation.account_share.ShrinkTo(buffer->size());
  return buffer;
}

absl::StatusOr<BufferRef> BufferTable::AllocateShared(Account& account, const ArraySpec& spec,
                                                      const std::string& owner, UniqueFd& file) {
  GF_ASSIGN_OR_RETURN(const uint64_t size, spec.SizeBytes());
  // Unpinning is as slow as pinning, and many threads pin. Left to the reaper alone, the memory of
  // clients that come and go would pile up.
  for (uint64_t dropped = 0; dropped <= size;) {
    const std::optional<uint64_t> bytes = DropOrphan();
    if (!bytes) break;
    dropped += *bytes;
  }
  GF_ASSIGN_OR_RETURN(auto buffer, NewBuffer(account, spec, MemoryKind::kShared));
  std::optional<Budget::Share> count = shared_count_.TryTake(1);
  if (!count) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the daemon holds its limit of ", kMaxSharedBuffers,
                     " shared buffers; use views into larger ones"));
  }
  buffer->shared_count = *std::move(count);
  GF_ASSIGN_OR_RETURN(buffer->allocation, allocator_.AllocateShared(account, size, file));
  buffer->owner = owner;
  return buffer;
}

absl::StatusOr<std::shared_ptr<Buffer>> BufferTable::NewBuffer(Account& account,
                                                               const ArraySpec& spec,
                                                               MemoryKind kind) {
  std::optional<Budget::Share> own_count = account.buffers.TryTake(1);
  if (!own_count) {
    return absl::ResourceExhaustedError(
        absl::StrCat(account.Title(), " holds its limit of ", account.buffers.limit(), " buffers ",
                     account.OriginOf("max-buffers"), "; free some"));
  }
  std::optional<Budget::Share> count = count_.TryTake(1);
  if (!count) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the daemon holds its limit of ", kMaxBuffers, " buffers; ",
                     account.buffers.used() > 0 ? "free some" : "try again later"));
  }
  auto buffer = std::make_shared<Buffer>();
  buffer->id = id_prefix_ + RandomToken(kSecretBytes);
  buffer->spec = spec;
  buffer->account = &account;
  buffer->evictions = account.evictions;
  buffer->account_count = *std::move(own_count);
  buffer->count = *std::move(count);
  buffer->kind = kind;
  return buffer;
}

BufferInfo BufferTable::Publish(const BufferRef& buffer, bool pending, std::string filler) {
  Touch(*buffer);
  const absl::MutexLock lock(mutex_);
  Entry& entry = entries_[buffer->id] = {buffer, ++last_sequence_};
  if (pending && buffer->size() > 0) entry.pending.emplace();
  entry.filler = std::move(filler);
  if (buffer->owner.empty()) order_[{buffer->account->name, entry.sequence}] = buffer->id;
  return DescribeEntry(entry);
}

absl::StatusOr<BufferRef> BufferTable::Open(const Account& account, std::string_view id) {
  return OpenEntry(account, id, false);
}

absl::StatusOr<BufferRef> BufferTable::OpenForUpload(const Account& account, std::string_view id) {
  return OpenEntry(account, id, true);
}

absl::StatusOr<BufferRef> BufferTable::OpenEntry(const Account& account, std::string_view id,
                                                 bool allow_pending) {
  const absl::MutexLock lock(mutex_);
  GF_ASSIGN_OR_RETURN(const Entry* found, Find(account, id));
  const Entry& entry = *found;
  if (entry.pending && !allow_pending) {
    return absl::FailedPreconditionError(
        absl::StrCat("buffer ", id, " is still being uploaded: ", entry.pending->bytes(), " of ",
                     entry.buffer->size(), " bytes have arrived"));
  }
  Touch(*entry.buffer);
  return BufferRef(entry.buffer.get(), [owner = entry.buffer](const Buffer*) { Touch(*owner); });
}

absl::StatusOr<BufferInfo> BufferTable::FinishUpload(const Buffer& buffer, uint64_t offset,
                                                     uint64_t length) {
  Touch(buffer);
  const absl::MutexLock lock(mutex_);
  const auto found = entries_.find(buffer.id);
  if (buffer.discarded) {
    return absl::NotFoundError(
        "the pending buffer was discarded: another upload into it failed, or it was freed");
  }
  if (found == entries_.end()) return Describe(buffer);
  if (std::optional<Coverage>& pending = found->second.pending) {
    pending->Add(offset, offset + length);
    if (pending->runs() > kMaxPendingRuns) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "a pending buffer takes at most ", kMaxPendingRuns, " separate ranges; close the gaps"));
    }
    if (pending->bytes() == buffer.size()) pending.reset();
  }
  return DescribeEntry(found->second);
}

void BufferTable::FailUpload(const Buffer& buffer) {
  BufferRef removed;
  const absl::MutexLock lock(mutex_);
  const auto found = entries_.find(buffer.id);
  if (found != entries_.end() && found->second.pending) removed = Remove(buffer.id);
}

absl::StatusOr<BufferInfo> BufferTable::Describe(const Account& account,
                                                 std::string_view id) const {
  const absl::MutexLock lock(mutex_);
  GF_ASSIGN_OR_RETURN(const Entry* entry, Find(account, id));
  return DescribeEntry(*entry);
}

BufferInfo BufferTable::Describe(const Buffer& buffer) const {
  return {.id = buffer.id,
          .spec = buffer.spec,
          .size_bytes = buffer.size(),
          .expires_in = TtlOf(buffer),
          .kind = buffer.kind};
}

absl::Duration BufferTable::TtlOf(const Buffer& buffer) const {
  return std::max(ttl_, absl::Nanoseconds(buffer.asked_ttl_nanoseconds.load()));
}

// Nobody can list a pending buffer, so one that was abandoned must not stay for long.
absl::Duration BufferTable::TimeLeft(const Entry& entry) const {
  return (entry.pending ? ttl_ : TtlOf(*entry.buffer)) - IdleTime(*entry.buffer);
}

BufferInfo BufferTable::DescribeEntry(const Entry& entry) const {
  BufferInfo info = Describe(*entry.buffer);
  info.pending = entry.pending.has_value();
  if (CanExpire(entry.buffer)) {
    info.expires_in = std::max(TimeLeft(entry), absl::ZeroDuration());
  }
  return info;
}

absl::StatusOr<BufferTable::Page> BufferTable::List(const Account& account, uint32_t page_size,
                                                    std::string_view token) const {
  uint64_t first = 0;
  if (std::string_view rest = token; !token.empty() && !(absl::ConsumePrefix(&rest, id_prefix_) &&
                                                         absl::SimpleAtoi(rest, &first))) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the page token ", Quote(token), " is not from this daemon; start again without one"));
  }
  page_size = page_size == 0 ? 100 : std::min(page_size, 1000U);
  Page page;
  const absl::MutexLock lock(mutex_);
  for (auto next = order_.lower_bound({account.name, first});
       next != order_.end() && next->first.first == account.name; ++next) {
    const Entry& entry = entries_.at(next->second);
    if (entry.pending) continue;
    if (page.buffers.size() == page_size) {
      page.next_token = absl::StrCat(id_prefix_, next->first.second);
      break;
    }
    page.buffers.push_back(DescribeEntry(entry));
  }
  return page;
}

bool BufferTable::Renew(const Account& account, std::string_view id, absl::Duration ttl) {
  const absl::MutexLock lock(mutex_);
  const absl::StatusOr<const Entry*> entry = Find(account, id);
  if (!entry.ok()) return false;
  Touch(*(*entry)->buffer);
  (*entry)->buffer->ExtendTtl(ttl);
  return true;
}

absl::Status BufferTable::Free(const Account& account, std::string_view id,
                               std::string_view owner) {
  BufferRef removed;
  const absl::MutexLock lock(mutex_);
  GF_ASSIGN_OR_RETURN(const Entry* entry, Find(account, id));
  if (const std::string& real = entry->buffer->owner; !real.empty() && real != owner) {
    return absl::PermissionDeniedError(
        absl::StrCat("buffer ", id, " is shared, so only the client that made it can free it"));
  }
  removed = Remove(id);
  removed->given_up = !removed->owner.empty();
  return absl::OkStatus();
}

void BufferTable::FreeOwnedBy(std::string_view owner) {
  const absl::MutexLock lock(mutex_);
  for (const auto& [id, entry] : entries_) {
    if (entry.buffer->owner == owner || (entry.pending && entry.filler == owner)) {
      orphans_.push_back(entry.buffer);
    }
  }
  for (const BufferRef& buffer : orphans_) Remove(buffer->id);
}

void BufferTable::FreeEvicted(const Account& account) {
  std::vector<BufferRef> removed;
  const absl::MutexLock lock(mutex_);
  for (const auto& [id, entry] : entries_) {
    if (entry.buffer->account == &account && entry.buffer->evictions < account.evictions)
      removed.push_back(entry.buffer);
  }
  for (const BufferRef& buffer : removed) Remove(buffer->id);
}

std::optional<uint64_t> BufferTable::DropOrphan() {
  BufferRef orphan;
  const absl::MutexLock lock(mutex_);
  if (orphans_.empty()) return std::nullopt;
  orphan = std::move(orphans_.back());
  orphans_.pop_back();
  return orphan->size();
}

absl::StatusOr<const BufferTable::Entry*> BufferTable::Find(const Account& account,
                                                            std::string_view id) const {
  const auto found = entries_.find(id);
  if (found == entries_.end() || found->second.buffer->account != &account) {
    return NotFound(account, id);
  }
  return &found->second;
}

absl::Status BufferTable::NotFound(const Account& account, std::string_view id) const {
  std::string why =
      absl::StrCat("it was freed, or expired after ", absl::FormatDuration(ttl_), " without use");
  if (id.size() != kIdLength) {
    why = absl::StrCat("an id has ", kIdLength, " hexadecimal digits");
  } else if (!id.starts_with(id_prefix_)) {
    why = "it is from another daemon, or was lost when this one restarted";
  } else if (!account.name.empty()) {
    why += account.evictions > 0 ? ", or an admin's eviction took it" : "";
    why += ", or does not belong to " + account.Title();
  }
  return absl::NotFoundError(absl::StrCat("no buffer ", Quote(id), ": ", why));
}

BufferRef BufferTable::Remove(std::string_view id) {
  auto node = entries_.extract(id);
  if (node.empty()) return nullptr;
  node.mapped().buffer->discarded = node.mapped().pending.has_value();
  order_.erase({node.mapped().buffer->account->name, node.mapped().sequence});
  return std::move(node.mapped().buffer);
}

void BufferTable::ExpireUntilStopped() {
  const absl::Duration period = std::clamp(ttl_ / 10, absl::Milliseconds(5), absl::Seconds(5));
  const auto woken = [this] { return stopping_ || !orphans_.empty(); };
  for (Stopwatch since_scan;;) {
    DropOrphan();
    std::vector<BufferRef> expired;
    const absl::MutexLock lock(mutex_);
    mutex_.AwaitWithTimeout(absl::Condition(&woken), period);
    if (stopping_) return;
    if (since_scan.elapsed() < period) continue;
    since_scan = Stopwatch();
    for (const auto& [id, entry] : entries_) {
      if (CanExpire(entry.buffer) && TimeLeft(entry) <= absl::ZeroDuration()) {
        expired.push_back(entry.buffer);
      }
    }
    for (const BufferRef& buffer : expired) Remove(buffer->id);
  }
}

}  // namespace gpuferry::server
