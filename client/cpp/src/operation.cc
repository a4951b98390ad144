#include "client/cpp/src/operation.h"

#include <algorithm>
#include <bit>
#include <system_error>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/conversions.h"
#include "gpuferry/wire/metadata.h"

namespace gpuferry {
namespace {

// Below this, another thread and call cost more than they gain.
constexpr uint64_t kMinStripeBytes = 2 * kMiB;
constexpr absl::Duration kMaxBusyWait = absl::Seconds(30);
constexpr uint64_t kStripeAlignment = 4 * kKiB;

}  // namespace

absl::Status Operation::Check() const {
  if (options_.stop.stop_requested()) return absl::CancelledError("the call was cancelled");
  if (absl::Now() >= options_.deadline) return absl::DeadlineExceededError("the deadline passed");
  const std::lock_guard lock(mutex_);
  return failure_;
}

const char* Operation::part() const {
  if (crowd_ == nullptr) return nullptr;
  const std::lock_guard lock(mutex_);
  return report_.calls == 0 ? kFirstPart : kLaterPart;
}

void Operation::Advance(uint64_t bytes) {
  if (!options_.progress) return;
  const std::lock_guard lock(progress_mutex_);
  done_bytes_ = std::min(done_bytes_ + bytes, total_bytes_);  // A retry sends some bytes twice.
  options_.progress(done_bytes_, total_bytes_);
}

void Operation::AddTiming(const v1::Timing& timing) {
  const Timing part = FromProto(timing);
  const std::lock_guard lock(mutex_);
  Timing& sum = report_.timing;
  sum.backend = part.backend;
  sum.total = std::max(sum.total, part.total);
  for (const auto stage : {&Timing::wait, &Timing::network, &Timing::staging, &Timing::copy_in,
                           &Timing::kernel, &Timing::copy_out, &Timing::compile}) {
    sum.*stage += part.*stage;
  }
  busy_ += part.total;
  ++report_.calls;
}

void Operation::AddStaging(absl::Duration time) {
  const std::lock_guard lock(mutex_);
  report_.timing.staging += time;
}

void Operation::SetTransport(std::string transport, std::string fallback_reason) {
  const std::lock_guard lock(mutex_);
  report_.transport = std::move(transport);
  report_.fallback_reason = std::move(fallback_reason);
}

absl::Status Operation::RunWhenAdmitted(const std::function<absl::Status()>& run) const {
  for (const Stopwatch watch;;) {
    absl::Status status = run();
    if (!status.ErasePayload(kBusyTrailer) || watch.elapsed() >= kMaxBusyWait) return status;
    absl::SleepFor(std::clamp(watch.elapsed() / 4, absl::Milliseconds(2), absl::Milliseconds(100)));
  }
}

absl::Status Operation::RunStripes(uint64_t size, int most,
                                   const std::function<absl::Status(uint64_t, uint64_t)>& run) {
  const uint64_t count = std::clamp<uint64_t>(size / kMinStripeBytes, 1, most);
  return RunParts(size, count, count, run);
}

absl::Status Operation::RunFixedStripes(
    uint64_t size, int most, const std::function<absl::Status(uint64_t, uint64_t)>& run) {
  // One for each default connection, and more only if each is long enough to hide its start.
  const uint64_t count = std::max(std::clamp<uint64_t>(size / kMinStripeBytes, 1, 8),
                                  std::bit_floor(std::min<uint64_t>(size / (64 * kMiB), 64)));
  return RunParts(size, count, std::min<uint64_t>(count, most), run);
}

absl::Status Operation::RunParts(uint64_t size, uint64_t count, uint64_t threads,
                                 const std::function<absl::Status(uint64_t, uint64_t)>& run) {
  const uint64_t stride = size / count / kStripeAlignment * kStripeAlignment;
  return RunThreads(threads, [&](uint64_t thread) {
    for (uint64_t index = thread; index < count; index += threads) {
      const uint64_t start = index * stride;
      GF_RETURN_IF_ERROR(
          RunWhenAdmitted([&] { return run(start, index + 1 < count ? stride : size - start); }));
    }
    return absl::OkStatus();
  });
}

absl::Status Operation::RunThreads(uint64_t count,
                                   const std::function<absl::Status(uint64_t)>& run) {
  const auto run_stripe = [&](uint64_t index) { Fail(run(index)); };
  {
    std::vector<std::jthread> threads;
    try {
      for (uint64_t index = 1; index < count; ++index) threads.emplace_back(run_stripe, index);
    } catch (const std::system_error& error) {
      Fail(absl::ResourceExhaustedError(absl::StrCat("cannot start a thread: ", error.what())));
    }
    run_stripe(0);
  }
  const std::lock_guard lock(mutex_);
  threads_ = count;
  return failure_;
}

absl::Status Operation::Finish(absl::Status status) {
  const std::lock_guard lock(mutex_);
  report_.stripes = static_cast<int>(threads_);
  if (report_.calls > report_.stripes) report_.timing.total = busy_ / report_.stripes;
  if (status.ok() && options_.report != nullptr) *options_.report = report_;
  return status;
}

void Operation::Fail(const absl::Status& status) {
  const std::lock_guard lock(mutex_);
  // A failed stripe discards a pending buffer, so its siblings may report that loss first.
  if (absl::IsNotFound(failure_) && !status.ok()) failure_ = absl::OkStatus();
  failure_.Update(status);
}

}  // namespace gpuferry
