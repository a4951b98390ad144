#include "client/cpp/src/transport/call_context.h"

#include <algorithm>
#include <system_error>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/conversions.h"

namespace gpuferry {

absl::Status CheckLimits(const CallOptions& options) {
  if (options.stop.stop_requested()) return absl::CancelledError("the call was cancelled");
  if (absl::Now() >= options.deadline) return absl::DeadlineExceededError("the deadline passed");
  return absl::OkStatus();
}

absl::Status CallContext::Run(absl::FunctionRef<absl::Status()> attempt) {
  GF_RETURN_IF_ERROR(attempt());
  const std::lock_guard lock(mutex_);
  if (report_.calls > report_.stripes) report_.timing.total = busy_ / report_.stripes;
  if (report_.calls > 0 && options_.report != nullptr) *options_.report = report_;
  return absl::OkStatus();
}

absl::Status CallContext::RunThreads(uint64_t count,
                                     absl::FunctionRef<absl::Status(uint64_t)> run) {
  std::vector<std::jthread> threads;
  try {
    for (uint64_t i = 1; i < count; ++i) threads.emplace_back([&, i] { Fail(run(i)); });
  } catch (const std::system_error& error) {
    Fail(absl::ResourceExhaustedError(absl::StrCat("cannot start a thread: ", error.what())));
  }
  Fail(run(0));
  threads.clear();
  const std::lock_guard lock(mutex_);
  report_.stripes = static_cast<int>(count);
  return failure_;
}

void CallContext::Fail(const absl::Status& status) {
  const std::lock_guard lock(mutex_);
  // A failed stripe discards a pending buffer, so its siblings may report that loss first.
  if (absl::IsNotFound(failure_) && !status.ok()) failure_ = absl::OkStatus();
  failure_.Update(status);
}

absl::Status CallContext::Check() const {
  GF_RETURN_IF_ERROR(CheckLimits(options_));
  const std::lock_guard lock(mutex_);
  return failure_;
}

int CallContext::finished_calls() const {
  const std::lock_guard lock(mutex_);
  return report_.calls;
}

void CallContext::Advance(uint64_t bytes) {
  if (!options_.progress) return;
  const std::lock_guard lock(progress_mutex_);
  done_bytes_ = std::min(done_bytes_ + bytes, total_bytes_);  // A retry sends some bytes twice.
  options_.progress(done_bytes_, total_bytes_);
}

void CallContext::AddTiming(const v1::Timing& timing) {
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

void CallContext::AddStaging(absl::Duration time) {
  const std::lock_guard lock(mutex_);
  report_.timing.staging += time;
}

void CallContext::SetTransport(std::string transport, std::string fallback_reason) {
  const std::lock_guard lock(mutex_);
  report_.transport = std::move(transport);
  report_.fallback_reason = std::move(fallback_reason);
}

void CallContext::SetCarrier(std::string carrier, std::string reason, bool is_transport) {
  const std::lock_guard lock(mutex_);
  if (is_transport) report_.transport = carrier;
  report_.carrier = std::move(carrier);
  report_.carrier_reason = std::move(reason);
}

}  // namespace gpuferry
