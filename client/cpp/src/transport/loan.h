#pragma once

#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <span>

#include "gpuferry/wire/chunk_codec.h"

namespace gpuferry {

// Lets a carrier send the caller's memory without a copy. It can hold a message for a moment after
// its call has ended, so the destructor waits for all of them: declare the loan before the call.
class Loan {
 public:
  ~Loan() {
    std::unique_lock lock(mutex_);
    returned_.wait(lock, [this] { return slices_ == 0; });
  }

  absl::Cord Lend(std::span<const std::byte> bytes) {
    if (bytes.empty()) return {};
    const std::lock_guard lock(mutex_);
    ++slices_;
    return absl::MakeCordFromExternal(AsChars(bytes), [this] { Return(); });
  }

 private:
  void Return() {
    const std::lock_guard lock(mutex_);
    if (--slices_ == 0) returned_.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable returned_;
  int slices_ = 0;
};

}  // namespace gpuferry
