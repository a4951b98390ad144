#include "server/engine/bench/overlap_benchmark.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "gpuferry/measuring.h"
#include "server/engine/bench/benchmark_turn.h"

namespace gpuferry::server {
namespace {

// A GPU that also drives a display kills kernels after a few seconds.
constexpr absl::Duration kMaxKernelTime = absl::Seconds(1);
// Queued kernels cannot be cancelled.
constexpr absl::Duration kMaxQueuedTime = absl::Seconds(4);

absl::Status CheckPlan(const OverlapPlan& plan) {
  GF_RETURN_IF_ERROR(CheckBounds("the number of arrays", plan.arrays, 1, 10'000));
  GF_RETURN_IF_ERROR(CheckBounds("the size in bytes", plan.array_bytes, 1, kMaxBenchmarkBytes));
  GF_RETURN_IF_ERROR(CheckBounds("the depth", plan.depth, 1, 16));
  if (plan.kernel_time <= absl::ZeroDuration() || plan.kernel_time > kMaxKernelTime) {
    return absl::InvalidArgumentError(
        absl::StrCat("the kernel time is ", absl::FormatDuration(plan.kernel_time),
                     ", but must be over 0 and at most ", absl::FormatDuration(kMaxKernelTime)));
  }
  if (const absl::Duration least = 2 * plan.kernel_time * plan.arrays; least > kMaxBenchmarkTime) {
    return absl::InvalidArgumentError(
        absl::StrCat("the kernels alone would take ", absl::FormatDuration(least),
                     ", but a benchmark may take ", absl::FormatDuration(kMaxBenchmarkTime)));
  }
  if (const absl::Duration queued = plan.kernel_time * std::min(plan.depth, plan.arrays);
      queued > kMaxQueuedTime) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the kernels in flight would take ", absl::FormatDuration(queued), ", but may take ",
        absl::FormatDuration(kMaxQueuedTime), "; lower the depth or the kernel time"));
  }
  return CheckBenchmarkVolume(4 * plan.array_bytes * plan.arrays);
}

// What one array in flight needs.
struct Berth {
  absl::Status Allocate(Allocator& allocator, Account& account, uint64_t size) {
    GF_ASSIGN_OR_RETURN(device, allocator.Allocate(account, Placement::kDevice, size));
    GF_ASSIGN_OR_RETURN(in, allocator.Allocate(account, Placement::kPinned, size));
    GF_ASSIGN_OR_RETURN(out, allocator.Allocate(account, Placement::kPinned, size));
    FillPattern(in.memory->bytes());
    return absl::OkStatus();
  }

  // Makes this array differ from the berth's last one, at both ends.
  void Change() const {
    const std::span bytes = in.memory->bytes();
    bytes.front() = bytes.back() = static_cast<std::byte>(std::to_integer<int>(bytes.front()) + 1);
  }

  bool EndsAreRight() const {
    const std::span input = in.memory->bytes();
    const std::span result = out.memory->bytes();
    return result.front() == ~input.front() && result.back() == ~input.back();
  }

  bool IsRight() const {
    const std::span input = in.memory->bytes();
    const std::byte* result = out.data();
    std::byte same{0};
    for (size_t i = 0; i < input.size(); ++i) same |= ~(input[i] ^ result[i]);
    return same == std::byte{0};
  }

  Allocation in, device, out;
};

absl::StatusOr<std::vector<StepTimes>> Run(Engine& engine, const BenchmarkTurn& turn,
                                           const Kernel& kernel, std::span<const Berth> berths,
                                           uint32_t arrays, bool& verified) {
  GF_ASSIGN_OR_RETURN(const auto stream, engine.device().CreateStream());
  GF_ASSIGN_OR_RETURN(const auto origin, engine.device().CreateEvent());
  GF_RETURN_IF_ERROR(stream->Record(*origin));
  GF_RETURN_IF_ERROR(origin->BlockUntilReached());

  std::vector<StepTimes> timeline;
  Pipeline pipeline(engine.lanes());
  for (uint32_t pushed = 0; timeline.size() < arrays;) {
    GF_RETURN_IF_ERROR(turn.Check());
    if (pushed < arrays && pipeline.in_flight() < berths.size()) {
      const Berth& berth = berths[pushed++ % berths.size()];
      berth.Change();
      std::byte* data = berth.device.data();
      const uint64_t size = berth.device.memory->bytes().size();
      GF_RETURN_IF_ERROR(pipeline.Push({.in = {data, berth.in.data(), size},
                                        .kernel = &kernel,
                                        .args = {{data}, data, size},
                                        .out = {berth.out.data(), data, size}}));
    } else {
      GF_ASSIGN_OR_RETURN(const Pipeline::Landing landing, pipeline.BlockAndPop(origin.get()));
      verified &= berths[timeline.size() % berths.size()].EndsAreRight();
      timeline.push_back(landing.times);
    }
  }
  const absl::Duration first = timeline[0][kCopyIn].start;
  for (StepTimes& times : timeline) {
    for (StageTime& stage : times) stage.start -= first;
  }
  return timeline;
}

// The median time that a copy in and a copy out take, with both directions kept busy.
absl::StatusOr<double> TimeBothWays(Engine& engine, const BenchmarkTurn& turn, const Berth& filled,
                                    const Berth& emptied) {
  constexpr int kRounds = 5, kPairs = 4;
  const uint64_t size = filled.device.memory->bytes().size();
  GF_ASSIGN_OR_RETURN(const auto stream, engine.device().CreateStream());
  GF_ASSIGN_OR_RETURN(const auto origin, engine.device().CreateEvent());
  GF_RETURN_IF_ERROR(stream->Record(*origin));
  GF_RETURN_IF_ERROR(origin->BlockUntilReached());
  Pipeline pipeline(engine.lanes());
  std::vector<absl::Duration> samples;
  for (int round = 0; round < kRounds; ++round) {
    GF_RETURN_IF_ERROR(turn.Check());
    for (int pair = 0; pair < kPairs; ++pair) {
      GF_RETURN_IF_ERROR(pipeline.Push({.in = {filled.device.data(), filled.in.data(), size}}));
      GF_RETURN_IF_ERROR(pipeline.Push({.out = {emptied.out.data(), emptied.device.data(), size}}));
    }
    absl::Duration first = absl::InfiniteDuration(), last;
    for (int i = 0; i < 2 * kPairs; ++i) {
      GF_ASSIGN_OR_RETURN(const Pipeline::Landing landing, pipeline.BlockAndPop(origin.get()));
      const StageTime& copy = landing.times[i % 2 == 0 ? kCopyIn : kCopyOut];
      first = std::min(first, copy.start);
      last = std::max(last, copy.start + copy.duration);
    }
    samples.push_back((last - first) / kPairs);
  }
  return Statistics::Of(std::move(samples)).median_ms;
}

}  // namespace

absl::StatusOr<OverlapResult> MeasureOverlap(const Caller& caller, const OverlapPlan& plan) {
  GF_RETURN_IF_ERROR(CheckPlan(plan));
  Engine& engine = caller.engine;
  GF_ASSIGN_OR_RETURN(const BenchmarkTurn turn, BenchmarkTurn::Take(caller));
  GF_ASSIGN_OR_RETURN(const auto kernel, engine.device().GetKernel(BusyKernel{plan.kernel_time}));
  std::vector<Berth> berths(std::min(plan.depth, plan.arrays));
  for (Berth& berth : berths) {
    GF_RETURN_IF_ERROR(turn.Check());
    GF_RETURN_IF_ERROR(
        Annotate(berth.Allocate(engine.allocator(), caller.account, plan.array_bytes),
                 "each array in flight takes its size on the device and twice that on the host"));
  }
  OverlapResult result;
  const auto run = [&](std::span<const Berth> used, uint32_t arrays) {
    return Run(engine, turn, *kernel, used, arrays, result.verified);
  };
  GF_RETURN_IF_ERROR(run(berths, berths.size()).status());  // warms up

  const TrafficWatch traffic(engine);
  if (berths.size() > 1 && engine.device().info().backend != "cpu") {
    GF_ASSIGN_OR_RETURN(result.both_ways_ms, TimeBothWays(engine, turn, berths[0], berths[1]));
  }
  for (const Berth& berth : berths) std::ranges::fill(berth.out.memory->bytes(), std::byte{0});
  GF_ASSIGN_OR_RETURN(result.serial, run(std::span(berths).first(1), plan.arrays));
  GF_ASSIGN_OR_RETURN(result.pipelined, run(berths, plan.arrays));
  result.disturbed = traffic.disturbed();
  // Comparing whole arrays any earlier would make the host the slowest stage.
  result.verified &= std::ranges::all_of(berths, &Berth::IsRight);
  return result;
}

}  // namespace gpuferry::server
