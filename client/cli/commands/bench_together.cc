#include "client/cli/commands/bench_together.h"

#include <algorithm>
#include <mutex>
#include <thread>

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

constexpr size_t kSeriesWanted = 3;

// Daemons take different times to prepare, so each keeps copying until all have enough series.
class JointRun {
 public:
  JointRun(size_t daemons, const CallOptions& options)
      : series_(daemons),
        stage_(daemons),
        deadline_(options.deadline),
        forward_(options.stop, [this] { stop_.request_stop(); }) {}

  void KeepCopying(size_t index, const Client& client, const v1::MeasureTransfersRequest& request) {
    absl::Status status;
    while (status.ok()) {
      status = client.MeasureTransfers(request, [&](const auto& size) { Take(index, size); },
                                       {deadline_, stop_.get_token()});
      const std::lock_guard lock(mutex_);
      if (!status.ok() && !IsComplete()) failure_.Update(Annotate(status, client.address()));
    }
    stop_.request_stop();
  }

  absl::StatusOr<std::vector<Measurement>> Middles() {
    GF_RETURN_IF_ERROR(failure_);
    std::vector<Measurement> middles;
    for (std::vector<Measurement>& series : series_) {
      std::ranges::sort(series, {}, &Measurement::gbps);
      Measurement& middle = middles.emplace_back(series[series.size() / 2]);
      middle.path = "together";
      middle.verified = std::ranges::count(series, false, &Measurement::verified) == 0;
    }
    return middles;
  }

 private:
  enum Stage { kPreparing, kCopying, kCopyingWithAll };

  bool IsComplete() const {
    return std::ranges::all_of(series_,
                               [](const auto& one) { return one.size() >= kSeriesWanted; });
  }

  void Take(size_t index, const v1::MeasureTransfersResponse& size) {
    std::unique_lock lock(mutex_);
    if (IsComplete()) return;
    if (stage_[index] == kCopyingWithAll)
      std::ranges::move(MeasurementsOf(size), std::back_inserter(series_[index]));
    stage_[index] = kCopying;
    if (std::ranges::count(stage_, kPreparing) == 0) stage_[index] = kCopyingWithAll;
    if (!IsComplete()) return;
    lock.unlock();
    stop_.request_stop();
  }

  std::mutex mutex_;
  std::vector<std::vector<Measurement>> series_;
  std::vector<Stage> stage_;
  absl::Status failure_;
  const absl::Time deadline_;
  std::stop_source stop_;
  const std::stop_callback<std::function<void()>> forward_;
};

}  // namespace

absl::StatusOr<std::vector<Measurement>> MeasureTogether(std::span<const Client> clients,
                                                         uint64_t size, v1::Direction direction,
                                                         uint32_t iterations,
                                                         const CallOptions& options) {
  v1::MeasureTransfersRequest request;
  request.add_directions(direction);
  request.add_host_memory(v1::HOST_MEMORY_PINNED);
  request.set_iterations(iterations);
  // As many series as a request may have, within the limits on a benchmark's volume and time.
  const uint64_t series = std::clamp<uint64_t>(512 * kGiB / (size * iterations), 1, 64);
  for (uint64_t i = 0; i < series; ++i) request.add_sizes_bytes(size);

  JointRun run(clients.size(), options);
  {
    std::vector<std::jthread> threads(clients.size());
    for (size_t i = 0; i < clients.size(); ++i)
      threads[i] = std::jthread([&, i] { run.KeepCopying(i, clients[i], request); });
  }
  return run.Middles();
}

}  // namespace gpuferry::cli
