#include "server/engine/bench/transfer_benchmark.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "absl/time/clock.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "server/engine/bench/benchmark_turn.h"

namespace gpuferry::server {
namespace {

// The stream is kept busy for this long while a copy and its events are queued behind, so that
// the time it takes to queue them is not measured.
constexpr absl::Duration kHoldTime = absl::Microseconds(100);

// Under Mover::kAgainstTraffic, this many copies go the other way, to outlast the timed one.
constexpr int kOpposingCopies = 3;
// Odd, so that a chain that goes round several times does not end where it began.
constexpr uint32_t kChasedReads = 2001;

// What makes a copy to or from the device.
enum class Mover { kCopyEngine, kKernel, kAgainstTraffic };

bool WantsProbes(const TransferPlan& plan) {
  return plan.with_probes && std::ranges::count(plan.host_memory, HostMemory::kPinned) > 0;
}

uint64_t CopiesIn(Direction direction) {
  return direction == Direction::kRoundTrip || direction == Direction::kBothWays ? 2 : 1;
}

std::vector<HostMemory> KindsFor(const TransferPlan& plan, Direction direction) {
  return direction == Direction::kDeviceToDevice ? std::vector{HostMemory::kNone}
                                                 : plan.host_memory;
}

absl::Status CheckPlan(const TransferPlan& plan) {
  GF_RETURN_IF_ERROR(plan.repeats.Check());
  GF_RETURN_IF_ERROR(CheckBounds("the number of sizes", plan.sizes.size(), 1, 64));
  uint64_t volume = 0;
  for (const uint64_t size : plan.sizes) {
    GF_RETURN_IF_ERROR(CheckBounds("the size in bytes", size, 1, kMaxBenchmarkBytes));
    for (const Direction direction : plan.directions) {
      volume += size * CopiesIn(direction) * KindsFor(plan, direction).size() *
                (plan.repeats.iterations.value_or(3) + plan.repeats.warmup);
    }
  }
  return CheckBenchmarkVolume(volume);
}

// The memory, streams and events of one run.
class Rig {
 public:
  Rig(Engine& engine, const BenchmarkTurn& turn) : engine_(engine), turn_(turn) {}
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig() {
    for (const auto* stream : {&main_, &side_}) {
      if (*stream) (*stream)->BlockUntilDone().IgnoreError();
    }
  }

  absl::Status Prepare(Account& account, const TransferPlan& plan) {
    const uint64_t size = std::ranges::max(plan.sizes);
    Allocator& allocator = engine_.allocator();
    GF_ASSIGN_OR_RETURN(device_source_, allocator.Allocate(account, Placement::kDevice, size));
    GF_ASSIGN_OR_RETURN(device_target_, allocator.Allocate(account, Placement::kDevice, size));
    GF_ASSIGN_OR_RETURN(scratch_,
                        allocator.Allocate(account, Placement::kDevice, sizeof(uint32_t)));
    for (const HostMemory kind : plan.host_memory) {
      const Placement placement =
          kind == HostMemory::kPinned ? Placement::kPinned : Placement::kPageable;
      HostPair& pair = hosts_[kind];
      GF_ASSIGN_OR_RETURN(pair.source, allocator.Allocate(account, placement, size));
      GF_ASSIGN_OR_RETURN(pair.target, allocator.Allocate(account, placement, size));
      FillPattern(pair.source.memory->bytes());
      if (plan.directions == std::vector{Direction::kDeviceToDevice}) break;  // only for the check
    }
    Device& device = engine_.device();
    GF_ASSIGN_OR_RETURN(hold_, device.GetKernel(BusyKernel{kHoldTime}));
    GF_ASSIGN_OR_RETURN(copy_, device.GetKernel(CopyKernel{}));
    GF_ASSIGN_OR_RETURN(chase_, device.GetKernel(ChaseKernel{}));
    GF_ASSIGN_OR_RETURN(main_, device.CreateStream());
    GF_ASSIGN_OR_RETURN(side_, device.CreateStream());
    for (auto* event : {&start_, &joined_, &end_}) {
      GF_ASSIGN_OR_RETURN(*event, device.CreateEvent());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<TransferResult> Measure(Direction direction, HostMemory kind, uint64_t size,
                                         const Repeats& repeats, Mover mover = Mover::kCopyEngine) {
    const HostPair& host = kind == HostMemory::kNone ? hosts_.begin()->second : hosts_.at(kind);
    direction_ = direction;
    mover_ = mover;
    size_ = size;
    host_source_ = host.source.data();
    host_target_ = host.target.data();
    GF_RETURN_IF_ERROR(Reset());

    const TrafficWatch traffic(engine_);
    TransferResult result = {direction, kind, size * CopiesIn(direction)};
    GF_ASSIGN_OR_RETURN(result.time, repeats.Run([&]() -> absl::StatusOr<absl::Duration> {
      GF_RETURN_IF_ERROR(turn_.Check());
      return kind == HostMemory::kPageable ? TimeByHost()
                                           : TimeByEvents([this] { return Enqueue(); });
    }));
    result.disturbed = traffic.disturbed();
    GF_ASSIGN_OR_RETURN(result.verified, Verify());
    return result;
  }

  // An idle GPU lowers its link's speed, so this reads it with a copy like the last under way.
  absl::StatusOr<PcieLink> ReadBusyLink() {
    GF_RETURN_IF_ERROR(main_->Copy(device_target_.data(), host_source_, size_));
    const PcieLink link = engine_.device().ReadLink();
    GF_RETURN_IF_ERROR(main_->BlockUntilDone());
    return link;
  }

  absl::StatusOr<LinkProbes> Probe(uint64_t size, Repeats repeats) {
    // They come on top of what was asked for, and must not push that over a limit.
    if (repeats.iterations) repeats.iterations = std::min(*repeats.iterations, 30U);
    repeats.warmup = std::min(repeats.warmup, 3U);
    const auto measure = [&](Direction direction, Mover mover) {
      return Measure(direction, HostMemory::kPinned, size, repeats, mover);
    };
    LinkProbes all;
    GF_ASSIGN_OR_RETURN(all.kernel_to_device, measure(Direction::kToDevice, Mover::kKernel));
    GF_ASSIGN_OR_RETURN(all.kernel_from_device, measure(Direction::kFromDevice, Mover::kKernel));
    GF_ASSIGN_OR_RETURN(all.duplex_to_device,
                        measure(Direction::kToDevice, Mover::kAgainstTraffic));
    GF_ASSIGN_OR_RETURN(all.duplex_from_device,
                        measure(Direction::kFromDevice, Mover::kAgainstTraffic));
    GF_ASSIGN_OR_RETURN(all.host_read, MeasureHostRead(repeats));
    return all;
  }

 private:
  struct HostPair {
    Allocation source;
    Allocation target;
  };

  // Fills both sources and clears both targets, so that a copy that does nothing cannot pass.
  absl::Status Reset() {
    std::memset(host_target_, 0, size_);
    GF_RETURN_IF_ERROR(main_->Copy(device_source_.data(), host_source_, size_));
    GF_RETURN_IF_ERROR(main_->Copy(device_target_.data(), host_target_, size_));
    return main_->BlockUntilDone();
  }

  absl::StatusOr<TransferResult> MeasureHostRead(const Repeats& repeats) {
    GF_ASSIGN_OR_RETURN(chain_, engine_.pool().Acquire([this] { return turn_.Check(); }));
    // One word of each 128 bytes, in an order that no prefetcher follows.
    constexpr uint32_t kStride = 32;
    const std::span words(reinterpret_cast<uint32_t*>(chain_.pinned()),
                          engine_.pool().slot_bytes() / sizeof(uint32_t));
    uint32_t at = 0;
    for (uint32_t read = 0; read < kChasedReads; ++read)
      at = words[at] = (at * 1'664'525 + 12'345 * kStride) % words.size();

    const TrafficWatch traffic(engine_);
    TransferResult result = {Direction::kToDevice, HostMemory::kPinned};
    GF_ASSIGN_OR_RETURN(result.time, repeats.Run([&]() -> absl::StatusOr<absl::Duration> {
      GF_RETURN_IF_ERROR(turn_.Check());
      GF_ASSIGN_OR_RETURN(const absl::Duration all, TimeByEvents([&] {
                            return main_->Launch(
                                *chase_, {{chain_.pinned()}, scratch_.data(), kChasedReads});
                          }));
      return all / kChasedReads;
    }));
    result.disturbed = traffic.disturbed();
    GF_RETURN_IF_ERROR(main_->Copy(chain_.pinned(), scratch_.data(), sizeof(at)));
    GF_RETURN_IF_ERROR(main_->BlockUntilDone());
    result.verified = words[0] == at;
    chain_ = {};
    return result;
  }

  absl::Status EnqueueOneWay(Step::Copy timed, Step::Copy opposing) {
    if (mover_ == Mover::kKernel) return main_->Launch(*copy_, {{timed.from}, timed.to, size_});
    GF_RETURN_IF_ERROR(main_->Copy(timed.to, timed.from, size_));
    if (mover_ == Mover::kCopyEngine) return absl::OkStatus();
    GF_RETURN_IF_ERROR(side_->WaitFor(*start_));
    for (int i = 0; i < kOpposingCopies; ++i)
      GF_RETURN_IF_ERROR(side_->Copy(opposing.to, opposing.from, size_));
    return absl::OkStatus();
  }

  absl::Status Enqueue() {
    const Step::Copy in = {device_target_.data(), host_source_};
    const Step::Copy out = {host_target_, device_source_.data()};
    switch (direction_) {
      case Direction::kToDevice:
        return EnqueueOneWay(in, out);
      case Direction::kFromDevice:
        return EnqueueOneWay(out, in);
      case Direction::kRoundTrip:
        GF_RETURN_IF_ERROR(main_->Copy(device_target_.data(), host_source_, size_));
        return main_->Copy(host_target_, device_target_.data(), size_);
      case Direction::kBothWays:
        GF_RETURN_IF_ERROR(side_->WaitFor(*start_));
        GF_RETURN_IF_ERROR(main_->Copy(device_target_.data(), host_source_, size_));
        GF_RETURN_IF_ERROR(side_->Copy(host_target_, device_source_.data(), size_));
        GF_RETURN_IF_ERROR(side_->Record(*joined_));
        return main_->WaitFor(*joined_);
      case Direction::kDeviceToDevice:
        break;
    }
    return main_->Copy(device_target_.data(), device_source_.data(), size_);
  }

  absl::StatusOr<absl::Duration> TimeByEvents(absl::FunctionRef<absl::Status()> enqueue) {
    GF_RETURN_IF_ERROR(main_->Launch(*hold_, {{scratch_.data()}, scratch_.data(), 1}));
    GF_RETURN_IF_ERROR(main_->Record(*start_));
    GF_RETURN_IF_ERROR(enqueue());
    GF_RETURN_IF_ERROR(main_->Record(*end_));
    GF_RETURN_IF_ERROR(end_->BlockUntilReached());
    if (mover_ == Mover::kAgainstTraffic) GF_RETURN_IF_ERROR(side_->BlockUntilDone());
    return end_->Since(*start_);
  }

  // The driver copies pageable memory partly on the calling thread, where events do not see it.
  absl::StatusOr<absl::Duration> TimeByHost() {
    const Stopwatch watch;
    GF_RETURN_IF_ERROR(Enqueue());
    GF_RETURN_IF_ERROR(main_->BlockUntilDone());
    return watch.elapsed();
  }

  absl::StatusOr<bool> Verify() {
    const auto arrived = [&] { return std::memcmp(host_source_, host_target_, size_) == 0; };
    if (direction_ != Direction::kToDevice && direction_ != Direction::kDeviceToDevice) {
      if (!arrived()) return false;
      if (direction_ != Direction::kBothWays) return true;
    }
    std::memset(host_target_, 0, size_);
    GF_RETURN_IF_ERROR(main_->Copy(host_target_, device_target_.data(), size_));
    GF_RETURN_IF_ERROR(main_->BlockUntilDone());
    return arrived();
  }

  Engine& engine_;
  const BenchmarkTurn& turn_;
  std::map<HostMemory, HostPair> hosts_;
  Allocation device_source_, device_target_, scratch_;
  Slot chain_;
  std::shared_ptr<const Kernel> hold_, copy_, chase_;
  std::unique_ptr<Stream> main_, side_;
  std::unique_ptr<Event> start_, joined_, end_;

  // The measurement under way.
  Direction direction_ = Direction::kToDevice;
  Mover mover_ = Mover::kCopyEngine;
  uint64_t size_ = 0;
  std::byte* host_source_ = nullptr;
  std::byte* host_target_ = nullptr;
};

// Keeps a result for the metrics, if it shows what a GPU's link can do.
void NoteLinkSpeed(Engine& engine, const TransferResult& result) {
  const bool in = result.direction == Direction::kToDevice;
  if (engine.device().info().backend != "cuda" ||
      (!in && result.direction != Direction::kFromDevice) ||
      result.host_memory != HostMemory::kPinned || result.moved_bytes < 16 * kMiB ||
      !result.verified || result.disturbed) {
    return;
  }
  Meters::LinkSpeed& speed = in ? engine.meters().to_device : engine.meters().from_device;
  speed.bytes_per_second = 1e9 * Gbps(result.moved_bytes, result.time.median_ms);
  speed.unix_seconds = absl::ToUnixSeconds(absl::Now());
}

}  // namespace

absl::Status MeasureTransfers(const Caller& caller, const TransferPlan& plan,
                              const std::function<void(const SizeResult&)>& report) {
  GF_RETURN_IF_ERROR(CheckPlan(plan));
  Engine& engine = caller.engine;
  GF_ASSIGN_OR_RETURN(const BenchmarkTurn turn, BenchmarkTurn::Take(caller));
  Rig rig(engine, turn);
  GF_RETURN_IF_ERROR(Annotate(rig.Prepare(caller.account, plan),
                              "the benchmark needs just over twice its largest size on the device, "
                              "and twice for each kind of host memory, so ask for a smaller size"));
  for (const uint64_t& size : plan.sizes) {
    SizeResult result = {size};
    for (const Direction direction : plan.directions) {
      for (const HostMemory kind : KindsFor(plan, direction)) {
        GF_ASSIGN_OR_RETURN(TransferResult one, rig.Measure(direction, kind, size, plan.repeats));
        if (kind == plan.host_memory.front()) {
          GF_ASSIGN_OR_RETURN(result.link, rig.ReadBusyLink());
        }
        result.results.push_back(one);
        NoteLinkSpeed(engine, one);
      }
    }
    if (WantsProbes(plan) && &size == &*std::ranges::max_element(plan.sizes)) {
      GF_ASSIGN_OR_RETURN(result.probes, rig.Probe(size, plan.repeats));
    }
    report(result);
  }
  return absl::OkStatus();
}

}  // namespace gpuferry::server
