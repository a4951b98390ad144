#include "client/cpp/src/lease_keeper.h"

#include <algorithm>

#include "absl/time/clock.h"

#include "client/cpp/src/session.h"

namespace gpuferry {
namespace {

constexpr size_t kBatchIds = 1000;
constexpr std::chrono::milliseconds kRetryPause(100);

}  // namespace

LeaseKeeper::~LeaseKeeper() {
  // What is left can only expire. But a program whose call has just timed out wants to end.
  AwaitFrees({}, absl::Seconds(session_.connections().silent() ? 1 : 5));
}

void LeaseKeeper::Add(const std::string& id) {
  const std::lock_guard lock(mutex_);
  held_.insert(id);
  Start();
}

void LeaseKeeper::Remove(const std::string& id) {
  const std::lock_guard lock(mutex_);
  held_.erase(id);
}

void LeaseKeeper::FreeLater(const std::string& id) {
  const std::lock_guard lock(mutex_);
  dropped_.push_back(id);
  Start();
  changed_.notify_all();
}

bool LeaseKeeper::has_frees() const {
  const std::lock_guard lock(mutex_);
  return !dropped_.empty();
}

void LeaseKeeper::AwaitFrees(const CallOptions& options, absl::Duration patience) {
  std::unique_lock lock(mutex_);
  const uint64_t goal = freed_ + dropped_.size();
  for (const uint64_t failures = failures_; freed_ < goal && failures_ == failures;) {
    // The caller keeps time for its own call.
    const absl::Duration time = std::min(patience, (options.deadline - absl::Now()) / 2);
    const auto moved = [&, before = freed_] { return freed_ > before || failures_ > failures; };
    if (!changed_.wait_for(lock, options.stop, absl::ToChronoMicroseconds(std::max(time, {})),
                           moved))
      return;
  }
}

void LeaseKeeper::Start() {
  if (!thread_.joinable()) thread_ = std::jthread(std::bind_front(&LeaseKeeper::Run, this));
}

void LeaseKeeper::Run(const std::stop_token& stop) {
  bool failing = false;
  for (Stopwatch unrenewed; !stop.stop_requested();) {
    // Several renewals can fail before a buffer is lost.
    const absl::Duration period = std::clamp(ttl_ / 5, absl::Milliseconds(1), absl::Minutes(1));
    {
      std::unique_lock lock(mutex_);
      changed_.wait_for(
          lock, stop,
          failing ? kRetryPause : absl::ToChronoMicroseconds(period - unrenewed.elapsed()),
          [&] { return !failing && !dropped_.empty(); });
    }
    if (unrenewed.elapsed() >= period) {
      unrenewed = {};
      Renew({absl::Now() + absl::Seconds(10), stop});
    }
    failing = !FreeSome({absl::Now() + absl::Seconds(10), stop});
  }
}

void LeaseKeeper::Renew(const CallOptions& options) {
  v1::RenewBuffersRequest request;
  {
    const std::lock_guard lock(mutex_);
    if (held_.empty()) return;
    request.mutable_buffer_ids()->Assign(held_.begin(), held_.end());
  }
  const auto response = session_.Unary<v1::RenewBuffersResponse>("RenewBuffers", request, options);
  if (!response.ok()) return;
  ttl_ = absl::Milliseconds(response->expires_in_ms());
  for (const std::string& id : response->missing_buffer_ids()) Remove(id);
}

bool LeaseKeeper::FreeSome(const CallOptions& options) {
  if (!has_frees()) return true;
  const size_t most = session_.Revision(options).value_or(0) > 0 ? kBatchIds : 1;
  std::unique_lock lock(mutex_);
  const auto count = static_cast<ptrdiff_t>(std::min(most, dropped_.size()));
  const std::vector<std::string> ids(dropped_.begin(), dropped_.begin() + count);
  lock.unlock();
  const absl::Status status = session_.FreeBuffers(ids, options);
  const bool answered = status.ok() || absl::IsNotFound(status) || absl::IsPermissionDenied(status);
  lock.lock();
  if (answered) {
    dropped_.erase(dropped_.begin(), dropped_.begin() + count);
    freed_ += count;
  } else {
    ++failures_;
  }
  changed_.notify_all();
  return answered;
}

}  // namespace gpuferry
