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
    return absl::ResourceExhaustedError(absl::StrCat(
        account.Title(), " holds its limit of ", account.buffers.limit(),
        " buffers (the daemon's --identity-max-buffers), and a session counts as one"));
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
        absl::StrCat("the session's arrays are lost: it has ended, it was left for over ",
                     absl::FormatDuration(ttl_), ", or the daemon has restarted"));
  }
  found->second->parked.reset();
  return Attachment{found->second, ++found->second->streams};
}

void SessionTable::Leave(const Attachment& attachment, bool keep) {
  const absl::MutexLock lock(mutex_);
  if (!attachment.IsCurrent()) return;
  attachment.entry->parked.emplace();
  if (!keep) entries_.erase(attachment.entry->id);
}

void SessionTable::DropExpired() {
  std::vector<std::shared_ptr<Entry>> expired;  // outlive the lock, since freeing can be slow
  const absl::MutexLock lock(mutex_);
  absl::erase_if(entries_, [&](const auto& pair) {
    const bool over = pair.second->parked && pair.second->parked->elapsed() > ttl_;
    if (over) expired.push_back(pair.second);
    return over;
  });
}

}  // namespace gpuferry::server
