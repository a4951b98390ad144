#include "server/engine/program/verdict.h"

#include <utility>

#include "gpuferry/base/status_macros.h"

namespace gpuferry::server {

std::shared_ptr<Verdict> Verdict::Failed(absl::Status why) {
  auto verdict = std::make_shared<Verdict>();
  verdict->open_ = false;
  verdict->status_ = std::move(why);
  return verdict;
}

absl::StatusOr<std::unique_ptr<Memory>> FlagPages::Take() {
  if (const absl::MutexLock lock(mutex_); !idle_.empty()) {
    std::unique_ptr<Memory> page = std::move(idle_.back());
    idle_.pop_back();
    return page;
  }
  return device_.AllocatePinned(kFlags * sizeof(uint32_t));
}

void FlagPages::Return(std::unique_ptr<Memory> page) {
  const absl::MutexLock lock(mutex_);
  idle_.push_back(std::move(page));
}

Verdicts::~Verdicts() {
  if (page_) pages_.Return(std::move(page_));
  for (const auto& verdict : open_) verdict->causes_ = {};  // A long chain would recurse.
}

absl::StatusOr<Verdicts::Check> Verdicts::NewCheck(absl::Status error) {
  if (!page_) {
    GF_ASSIGN_OR_RETURN(page_, pages_.Take());
  }
  const uint32_t flag = checks_made_++ % FlagPages::kFlags;
  flags()[flag] = 0;
  const auto& verdict = open_.emplace_back(std::make_shared<Verdict>());
  verdict->status_ = std::move(error);
  verdict->flag_ = flags() + flag;
  return Check{verdict, flag};
}

std::shared_ptr<Verdict> Verdicts::Join(std::shared_ptr<Verdict> a, std::shared_ptr<Verdict> b) {
  const auto good = [](const auto& one) { return !one || (!one->open_ && one->status_.ok()); };
  if (good(a)) return good(b) ? nullptr : b;
  if (good(b) || a == b) return a;
  const auto& verdict = open_.emplace_back(std::make_shared<Verdict>());
  verdict->causes_ = {std::move(a), std::move(b)};
  return verdict;
}

void Verdicts::Settle(uint64_t count) {
  for (; settled_ < count; ++settled_, open_.pop_front()) {
    Verdict& verdict = *open_.front();
    verdict.open_ = false;
    if (verdict.flag_ != nullptr) {
      ++checks_settled_;
      if (*verdict.flag_ == 0) verdict.status_ = absl::OkStatus();
    } else {
      for (const auto& cause : std::exchange(verdict.causes_, {}))
        verdict.status_.Update(cause->status_);
    }
  }
}

}  // namespace gpuferry::server
