#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <random>
#include <vector>

#include "client/cpp/src/transport/call_context.h"
#include "gpuferry/base/cpus.h"
#include "gpuferry/base/mapping.h"
#include "gpuferry/buffer_info.h"

namespace gpuferry {

class ShmSession;

// A shared buffer, and this process's view of it.
struct SharedRegion {
  BufferInfo info;
  Mapping mapping;
};

// "The ring": the shared slots through which ordinary memory reaches a daemon on this host: one for
// each copying thread, made when first needed and kept until they give way. Thread-safe.
class SharedSlotPool {
 public:
  static constexpr uint64_t kSlotBytes = 8 * kMiB;

  explicit SharedSlotPool(ShmSession& session) : session_(session) {}

  int threads() const { return threads_; }
  // For kRingHeader. What its trailer says gives this pool's part of the threads.
  const std::string& name() const { return name_; }
  void SetBusyPools(int count) { busy_pools_ = std::max(1, count); }
  int fair_threads() const { return std::max(1, threads_ / busy_pools_); }

  // While one of these lives, the ring does not give way.
  using Claim = std::shared_ptr<const int>;
  // Makes sure that there is a slot.
  absl::StatusOr<Claim> Prepare(CallContext& context);
  // Frees the slots of a ring that is not claimed. False if that is none.
  bool GiveWay();

  // Waits for a slot and lends it to `use`.
  absl::Status WithSlot(CallContext& context, absl::FunctionRef<absl::Status(SharedRegion&)> use);

 private:
  absl::StatusOr<SharedRegion> Take(CallContext& context);

  ShmSession& session_;
  const std::string name_ = std::to_string(std::random_device()());
  std::atomic<int> busy_pools_ = 1;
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
