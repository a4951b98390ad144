#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

#include "server/device/device.h"

namespace gpuferry::server {

// Whether a value is good. A kernel's checks are known only once it has run, so a verdict starts
// open and is settled later.
class Verdict {
 public:
  static std::shared_ptr<Verdict> Failed(absl::Status why);

  // OK for as long as it is open.
  absl::Status status() const { return open_ ? absl::OkStatus() : status_; }

 private:
  friend class Verdicts;

  bool open_ = true;
  absl::Status status_;
  const volatile uint32_t* flag_ = nullptr;         // A check fails with `status_` if this is set.
  std::array<std::shared_ptr<Verdict>, 2> causes_;  // Otherwise it fails if one of these does.
};

// Pinned pages for the flags that kernels raise. They are kept, since pinning is slow and unpinning
// stalls everyone. Thread-safe.
class FlagPages {
 public:
  static constexpr uint32_t kFlags = 4096;

  explicit FlagPages(Device& device) : device_(device) {}

  absl::StatusOr<std::unique_ptr<Memory>> Take();
  void Return(std::unique_ptr<Memory> page);

 private:
  Device& device_;
  absl::Mutex mutex_;
  std::vector<std::unique_ptr<Memory>> idle_ ABSL_GUARDED_BY(mutex_);
};

// Makes one session's verdicts, and settles them in the same order. For one thread.
class Verdicts {
 public:
  struct Check {
    std::shared_ptr<Verdict> verdict;
    uint32_t flag;
  };

  explicit Verdicts(FlagPages& pages) : pages_(pages) {}
  // No queued work may still use the flags.
  ~Verdicts();

  // Fails with `error` if a kernel raises the flag.
  absl::StatusOr<Check> NewCheck(absl::Status error);
  // Fails if either does. Null stands for a good one.
  std::shared_ptr<Verdict> Join(std::shared_ptr<Verdict> a, std::shared_ptr<Verdict> b);

  uint32_t* flags() const { return page_ ? reinterpret_cast<uint32_t*>(page_->data()) : nullptr; }
  // Settle some before the next loop is built.
  bool IsShortOfFlags() const { return checks_made_ - checks_settled_ > FlagPages::kFlags / 2; }

  uint64_t made() const { return settled_ + open_.size(); }
  // Settles the first `count` that were made. Their kernels must have run.
  void Settle(uint64_t count);

 private:
  FlagPages& pages_;
  std::unique_ptr<Memory> page_;
  std::deque<std::shared_ptr<Verdict>> open_;
  uint64_t settled_ = 0;
  uint64_t checks_made_ = 0;
  uint64_t checks_settled_ = 0;
};

}  // namespace gpuferry::server
