#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>

#include "absl/status/status.h"

#include "client/cpp/src/ring_crowd.h"
#include "gpuferry/options.h"
#include "gpuferry/v1/gpuferry.pb.h"

namespace gpuferry {

// One attempt at one of the user's calls, which may take several RPCs on several threads.
// Thread-safe.
class Operation {
 public:
  explicit Operation(const CallOptions& options, uint64_t total_bytes = 0)
      : options_(options), total_bytes_(total_bytes) {}

  absl::Time deadline() const { return options_.deadline; }

  // For a side call: the deadline and the stop token alone.
  CallOptions limits() const { return {options_.deadline, options_.stop}; }

  // An error once the user has cancelled, the deadline has passed or a stripe has failed.
  absl::Status Check() const;

  // Makes the calls from now on a series on a ring; see kPartHeader. The other two are null
  // outside one.
  void BeginSeries(RingCrowd& crowd) { crowd_ = &crowd; }
  RingCrowd* crowd() const { return crowd_; }
  const char* part() const;

  // For one of many operations that run side by side: it should not start threads of its own.
  void RunSolo() { solo_ = true; }
  bool solo() const { return solo_; }

  void Advance(uint64_t bytes);
  // Call this before any result goes into the user's memory.
  void NoteOutput() { has_output_ = true; }
  bool has_output() const { return has_output_; }
  void AddTiming(const v1::Timing& timing);
  void AddStaging(absl::Duration time);
  void SetTransport(std::string transport, std::string fallback_reason = {});

  // Runs a call again, for a while, if the daemon is too busy to start it.
  absl::Status RunWhenAdmitted(const std::function<absl::Status()>& run) const;

  // Calls run(0) to run(count - 1) at once. The first failure stops the others.
  absl::Status RunThreads(uint64_t count, const std::function<absl::Status(uint64_t)>& run);

  // Cuts `size` bytes into at most `most` stripes and runs them so. Stripes start
  // at multiples of every element size.
  absl::Status RunStripes(uint64_t size, int most,
                          const std::function<absl::Status(uint64_t offset, uint64_t size)>& run);
  // Likewise, but the cuts follow from `size` alone, and `most` stripes run at a time.
  absl::Status RunFixedStripes(
      uint64_t size, int most,
      const std::function<absl::Status(uint64_t offset, uint64_t size)>& run);

  // Hands the report to the user if `status` is OK.
  absl::Status Finish(absl::Status status);

 private:
  absl::Status RunParts(uint64_t size, uint64_t count, uint64_t threads,
                        const std::function<absl::Status(uint64_t, uint64_t)>& run);
  void Fail(const absl::Status& status);

  const CallOptions& options_;
  const uint64_t total_bytes_;
  RingCrowd* crowd_ = nullptr;
  bool solo_ = false;
  std::atomic<bool> has_output_ = false;

  mutable std::mutex mutex_;
  absl::Status failure_;
  Report report_;
  uint64_t threads_ = 1;
  absl::Duration busy_;  // the sum of the calls' totals

  std::mutex progress_mutex_;
  uint64_t done_bytes_ = 0;
};

}  // namespace gpuferry
