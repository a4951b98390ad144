#include "server/engine/program/session_table.h"

#include <vector>

#include "absl/strings/str_cat.h"

#include "server/engine/memory/random_token.h"
#include "server/engine/program/array_session.h"

namespace gpuferry::server {

SessionTable::Entry::~Entry() = default;

absl::StatusOr<SessionTable::Attachment> SessionTable::Add(Account& account,
                                                           std::unique_ptr<ArraySession> session) {
  std::optional<Budget::Share> own = account.buffers.TryTake(1);
  if (!own) {
    return absl::ResourceExhaustedError(
        absl::StrCat(account.Title(), " holds its limit of ", account.buffers.limit(), " buffers ",
                     account.OriginOf("max-buffers"), ", and a session counts as one"));
  }
  std::optional<Budget::Share> share = count_.TryTake(1);
  if (!share) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the daemon holds its limit of ", kMaxSessions, " sessions; try again later"));
  }
  auto entry = std::make_shared<Entry>();
  entry->id = RandomToken(16);
  entry->account = &account;
  entry->account_count = *std::move(own);
  entry->account_sessions = *account.sessions.TryTake(1);
  entry->count = *std::move(share);
  entry->session = std::move(session);
  const absl::MutexLock lock(mutex_);
  return Attachment{entries_[entry->id] = entry, entry->streams};
}

absl::StatusOr<SessionTable::Attachment> SessionTable::Resume(const Account& account,
                                                              std::string_view id) {
  const absl::MutexLock lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end() || found->second->account != &account) {
    return absl::NotFoundError(
        "the session's arrays are lost: it has ended, it was left for longer than its TTL, an "
        "admin evicted its identity, or the daemon has restarted");
  }
  found->second->parked.reset();
  return Attachment{found->second, ++found->second->streams};
}

void SessionTable::Leave(const Attachment& attachment, std::optional<absl::Duration> ttl) {
  const absl::MutexLock lock(mutex_);
  if (!attachment.IsCurrent()) return;
  attachment.entry->parked.emplace();
  attachment.entry->ttl = ttl.value_or(absl::ZeroDuration());
  if (!ttl) entries_.erase(attachment.entry->id);
}

void SessionTable::DropAllOf(const Account& account) {
  DropIf([&](const Entry& entry) { return entry.account == &account; });
}

void SessionTable::DropExpired() {
  DropIf([](const Entry& entry) { return entry.parked && entry.parked->elapsed() > entry.ttl; });
}

void SessionTable::DropIf(absl::FunctionRef<bool(const Entry&)> condition) {
  std::vector<std::shared_ptr<Entry>> dropped;  // outlive the lock, since freeing can be slow
  const absl::MutexLock lock(mutex_);
  absl::erase_if(entries_, [&](const auto& pair) {
    const bool goes = condition(*pair.second);
    if (goes) dropped.push_back(pair.second);
    return goes;
  });
}

}  // namespace gpuferry::server
