#include "client/cpp/src/routing/lease_keeper.h"

#include <algorithm>

#include "absl/time/clock.h"

#include "client/cpp/src/routing/daemon_connection.h"
#include "gpuferry/base/sleep.h"

namespace gpuferry {
namespace {

constexpr size_t kBatchIds = 1000;
constexpr std::chrono::milliseconds kWaitForACall(50);
constexpr std::chrono::milliseconds kRetryPause(100);

}  // namespace

LeaseKeeper::~LeaseKeeper() {
  // What is left can only expire. But a program whose call has just timed out wants to end.
  AwaitFrees({}, absl::Seconds(daemon_.carrier().silent() ? 1 : 5));
}

void LeaseKeeper::Add(const std::string& id) {
  const std::lock_guard lock(mutex_);
  held_.insert(id);
  WakeBy(Clock::time_point::max());
}

void LeaseKeeper::Remove(const std::string& id) {
  const std::lock_guard lock(mutex_);
  held_.erase(id);
}

void LeaseKeeper::FreeLater(const BufferInfo& buffer) {
  const bool shared = buffer.kind == MemoryKind::kShared;
  const std::lock_guard lock(mutex_);
  dropped_[drops_++] = {buffer.id, shared};
  WakeBy(shared ? Clock::now() : Clock::now() + kWaitForACall);
}

bool LeaseKeeper::has_frees() const {
  const std::lock_guard lock(mutex_);
  return !dropped_.empty();
}

absl::Status LeaseKeeper::CarryFrees(const CallOptions& options, FreeingCall call) {
  if (!has_frees() || daemon_.Revision(options).value_or(0) == 0) return call({});
  return SendFrees(kBatchIds, /*shared_too=*/false, call);
}

void LeaseKeeper::AwaitFrees(const CallOptions& options, absl::Duration patience) {
  std::unique_lock lock(mutex_);
  if (dropped_.empty()) return;
  // A computation that carries some may take long, and freeing twice does no harm.
  for (auto& [number, buffer] : dropped_) buffer.on_a_call = false;
  WakeBy(Clock::now());
  const auto oldest = [this] { return dropped_.empty() ? drops_ : dropped_.begin()->first; };
  const uint64_t failures = failures_;
  for (const uint64_t goal = drops_; oldest() < goal && failures_ == failures;) {
    // The caller keeps time for its own call.
    const absl::Duration time = std::min(patience, (options.deadline - absl::Now()) / 2);
    const auto moved = [&, before = oldest()] { return oldest() > before || failures_ > failures; };
    if (!changed_.wait_for(lock, options.stop, absl::ToChronoMicroseconds(std::max(time, {})),
                           moved))
      return;
  }
}

void LeaseKeeper::WakeBy(Clock::time_point time) {
  if (!thread_.joinable()) thread_ = std::jthread(std::bind_front(&LeaseKeeper::Run, this));
  if (time < due_) changed_.notify_all();
  due_ = std::min(due_, time);
}

void LeaseKeeper::Run(const std::stop_token& stop) {
  const auto limits = [&] { return CallOptions{absl::Now() + absl::Seconds(10), stop}; };
  const auto free = [&](const std::vector<std::string>& ids) {
    const absl::Status status = ids.empty() ? absl::OkStatus() : daemon_.FreeBuffers(ids, limits());
    return absl::IsNotFound(status) || absl::IsPermissionDenied(status) ? absl::OkStatus() : status;
  };
  for (Clock::time_point renewed = Clock::now(); !stop.stop_requested();) {
    // Several renewals can fail before a buffer is lost.
    const Clock::time_point renewal =
        renewed +
        absl::ToChronoMicroseconds(std::clamp(ttl_ / 5, absl::Milliseconds(1), absl::Minutes(1)));
    std::unique_lock lock(mutex_);
    const Clock::time_point wake = std::min(renewal, due_);
    changed_.wait_until(lock, stop, wake, [&] { return due_ < wake; });
    const bool due = due_ <= Clock::now();
    lock.unlock();
    if (renewal <= Clock::now()) {
      renewed = Clock::now();
      Renew(limits());
    }
    if (!due) continue;
    const size_t most = daemon_.Revision(limits()).value_or(0) > 0 ? kBatchIds : 1;
    if (!SendFrees(most, /*shared_too=*/true, free).ok()) SleepUnlessStopped(stop, kRetryPause);
  }
}

void LeaseKeeper::Renew(const CallOptions& options) {
  v1::RenewBuffersRequest request;
  {
    const std::lock_guard lock(mutex_);
    if (held_.empty()) return;
    request.mutable_buffer_ids()->Assign(held_.begin(), held_.end());
  }
  const auto response =
      daemon_.carrier().Ask<v1::RenewBuffersResponse>({"RenewBuffers"}, request, options);
  if (!response.ok()) return;
  ttl_ = absl::Milliseconds(response->expires_in_ms());
  for (const std::string& id : response->missing_buffer_ids()) Remove(id);
}

absl::Status LeaseKeeper::SendFrees(size_t most, bool shared_too, FreeingCall call) {
  std::vector<uint64_t> numbers;
  std::vector<std::string> ids;
  std::unique_lock lock(mutex_);
  const Clock::time_point due = std::exchange(due_, Clock::time_point::max());
  for (auto& [number, buffer] : dropped_) {
    if (buffer.on_a_call) continue;
    if (ids.size() == most || (buffer.shared && !shared_too)) {
      WakeBy(due);  // for the rest
      break;
    }
    buffer.on_a_call = true;
    numbers.push_back(number);
    ids.push_back(buffer.id);
  }
  lock.unlock();
  absl::Status status = call(ids);
  lock.lock();
  for (const uint64_t number : numbers) {
    if (status.ok()) dropped_.erase(number);
    if (!dropped_.contains(number)) continue;
    dropped_[number].on_a_call = false;
    due_ = Clock::now();
  }
  if (shared_too && !status.ok()) ++failures_;
  changed_.notify_all();
  return status;
}

}  // namespace gpuferry
