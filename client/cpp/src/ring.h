#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "client/cpp/src/local_link.h"
#include "client/cpp/src/operation.h"
#include "gpuferry/base/cpus.h"

namespace gpuferry {

// The shared slots through which ordinary memory reaches a daemon on this host: one for each
// copying thread, made when first needed and kept until they give way. Thread-safe.
class Ring {
 public:
  static constexpr uint64_t kSlotBytes = 8 * kMiB;

  explicit Ring(LocalLink& link) : link_(link) {}

  int threads() const { return threads_; }
  RingCrowd& crowd() { return crowd_; }

  // While one of these lives, the ring does not give way.
  using Claim = std::shared_ptr<const int>;
  Claim MakeClaim() const { return claims_; }
  // Frees the slots of a ring that is not claimed. False if that is none.
  bool GiveWay();

  // Makes sure that there is a slot.
  absl::Status Prepare(Operation& operation);

  // Waits for a slot and lends it to `use`.
  absl::Status WithSlot(Operation& operation,
                        const std::function<absl::Status(SharedRegion&)>& use);

 private:
  absl::StatusOr<SharedRegion> Take(Operation& operation);

  LocalLink& link_;
  RingCrowd crowd_;
  const Claim claims_ = std::make_shared<int>();
  const int threads_ = std::min(UsableCpus(), 16);
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<SharedRegion> idle_;
  int count_ = 0;  // idle, lent or being made
  int made_ = 0;   // idle or lent
  int most_ = threads_;
};

}  // namespace gpuferry
