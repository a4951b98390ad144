#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

#include "gpuferry/options.h"
#include "gpuferry/v1/gpuferry.pb.h"

namespace gpuferry {

// An error once the user has cancelled or the deadline has passed.
absl::Status CheckLimits(const CallOptions& options);

// One attempt at one of the user's calls, which may take several RPCs on several threads.
// Thread-safe.
class CallContext {
 public:
  // What may follow UNAVAILABLE. kAfresh is for an attempt that got further than the last.
  enum class Retry { kIfSafe, kAfresh, kNever };

  // A `solo` one runs beside many others, so it should not start threads of its own.
  explicit CallContext(const CallOptions& options, uint64_t total_bytes = 0, bool solo = false)
      : options_(options), total_bytes_(total_bytes), solo_(solo) {}

  // Runs the attempt, and gives the user its report if it did some work and succeeded.
  absl::Status Run(absl::FunctionRef<absl::Status()> attempt);
  // Calls run(0) to run(count - 1) at once. The first failure stops the others.
  absl::Status RunThreads(uint64_t count, absl::FunctionRef<absl::Status(uint64_t)> run);

  // For a side call: the deadline and the stop token alone.
  CallOptions limits() const { return {options_.deadline, options_.stop}; }
  // An error once past those limits, or when one of the threads has failed.
  absl::Status Check() const;
  bool solo() const { return solo_; }
  int finished_calls() const;

  void Advance(uint64_t bytes);
  void AddTiming(const v1::Timing& timing);
  void AddStaging(absl::Duration time);
  void SetTransport(std::string transport, std::string fallback_reason = {});
  // One that the user has asked for by name `is_transport` too.
  void SetCarrier(std::string carrier, std::string reason, bool is_transport = false);

  std::atomic<bool> has_output = false;  // Set before any result goes into the user's memory.
  std::atomic<Retry> retry = Retry::kIfSafe;

 private:
  void Fail(const absl::Status& status);

  const CallOptions& options_;
  const uint64_t total_bytes_;
  const bool solo_;

  mutable std::mutex mutex_;
  absl::Status failure_;
  Report report_ = {.stripes = 1};
  absl::Duration busy_;  // the sum of the calls' totals

  std::mutex progress_mutex_;
  uint64_t done_bytes_ = 0;
};

}  // namespace gpuferry
