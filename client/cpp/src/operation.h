#pragma once

#include <cstdint>
#include <functional>
#include <mutex>

#include "absl/status/status.h"

#include "gpuferry/options.h"
#include "gpuferry/v1/gpuferry.pb.h"

namespace gpuferry {

// One of the user's calls, which may take several RPCs on several threads. Thread-safe.
class Operation {
 public:
  explicit Operation(const CallOptions& options, uint64_t total_bytes = 0)
      : options_(options), total_bytes_(total_bytes) {}

  absl::Time deadline() const { return options_.deadline; }

  // An error once the user has cancelled, the deadline has passed or a stripe has failed.
  absl::Status Check() const;

  void Advance(uint64_t bytes);
  void AddTiming(const v1::Timing& timing);

  // Runs a stream again, for a while, if the daemon is too busy to start it.
  absl::Status RunWhenAdmitted(const std::function<absl::Status()>& run) const;

  // Cuts `size` bytes into at most `most` stripes and runs them at once. The first failure stops
  // the others. Stripes start at multiples of every element size.
  absl::Status RunStripes(uint64_t size, int most,
                          const std::function<absl::Status(uint64_t offset, uint64_t size)>& run);

  // Hands the report to the user if `status` is OK.
  absl::Status Finish(absl::Status status);

 private:
  void Fail(const absl::Status& status);

  const CallOptions& options_;
  const uint64_t total_bytes_;

  mutable std::mutex mutex_;
  absl::Status failure_;
  Report report_;

  std::mutex progress_mutex_;
  uint64_t done_bytes_ = 0;
};

}  // namespace gpuferry
