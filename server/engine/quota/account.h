#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

#include "gpuferry/base/text.h"
#include "server/engine/quota/budget.h"

namespace gpuferry::server {

struct Quota {
  static constexpr uint64_t kNone = std::numeric_limits<uint64_t>::max();

  uint64_t memory_bytes = kNone;
  uint64_t host_memory_bytes = kNone;
  uint64_t buffers = kNone;
  uint64_t calls = kNone;
};

// What one identity holds and has used. Thread-safe.
struct Account {
  explicit Account(std::string its_name = {}) : name(std::move(its_name)) {}

  // For messages.
  std::string Title() const { return name.empty() ? "the caller" : "identity " + Quote(name); }
  // Where the limit that is called `setting` comes from, for messages.
  std::string OriginOf(std::string_view setting) const {
    return absl::StrCat("(the daemon's ", has_own_quota ? "--limits-file or " : "", "--identity-",
                        setting, ")");
  }

  void AddGpuTime(absl::Duration time) { gpu_nanoseconds += absl::ToInt64Nanoseconds(time); }
  absl::Duration gpu_time() const { return absl::Nanoseconds(gpu_nanoseconds.load()); }

  const std::string name;
  Budget memory{Quota::kNone};
  Budget host_memory{Quota::kNone};
  Budget buffers{Quota::kNone};
  Budget calls{Quota::kNone};
  // Apart from `calls`, or idle sessions would leave no room for their own uploads.
  Budget session_streams{Quota::kNone};
  Budget sessions{Quota::kNone};
  std::atomic<bool> has_own_quota = false;
  std::atomic<uint64_t> calls_started = 0;
  std::atomic<int64_t> gpu_nanoseconds = 0;
  // A call that began under a lower count has to end.
  std::atomic<uint64_t> evictions = 0;
};

}  // namespace gpuferry::server
