#include "server/rpc/handlers/benchmarks.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

#include "server/engine/bench/overlap_benchmark.h"
#include "server/engine/bench/transfer_benchmark.h"
#include "server/rpc/handlers/server_info.h"
#include "server/rpc/handlers/stream_job.h"

namespace gpuferry::server {
namespace {

// The distinct values of a repeated enum field in order, or all of them if it is empty.
template <typename Enum>
absl::StatusOr<std::vector<Enum>> Chosen(const char* name,
                                         const google::protobuf::RepeatedField<int>& given,
                                         int last) {
  for (const int value : given) {
    if (value < 1 || value > last) {
      return absl::InvalidArgumentError(absl::StrCat("unknown ", name, " ", value));
    }
  }
  std::vector<Enum> chosen;
  for (int value = 1; value <= last; ++value) {
    if (given.empty() || std::ranges::count(given, value) > 0)
      chosen.push_back(static_cast<Enum>(value));
  }
  return chosen;
}

absl::StatusOr<TransferPlan> MakePlan(const v1::MeasureTransfersRequest& request) {
  TransferPlan plan = {.sizes = {request.sizes_bytes().begin(), request.sizes_bytes().end()}};
  if (plan.sizes.empty()) {
    for (uint64_t size = 4 * kKiB; size <= 256 * kMiB; size *= 4) plan.sizes.push_back(size);
  }
  GF_ASSIGN_OR_RETURN(plan.directions,
                      Chosen<Direction>("direction", request.directions(), v1::Direction_MAX));
  GF_ASSIGN_OR_RETURN(
      plan.host_memory,
      Chosen<HostMemory>("kind of host memory", request.host_memory(), v1::HostMemory_MAX));
  plan.repeats = RepeatsOf(request);
  plan.with_probes = request.with_probes();
  return plan;
}

void Describe(const TransferResult& result, v1::TransferResult& proto) {
  proto.set_direction(static_cast<v1::Direction>(result.direction));
  proto.set_host_memory(static_cast<v1::HostMemory>(result.host_memory));
  *proto.mutable_time() = ToProto(result.time);
  proto.set_gbps(Gbps(result.moved_bytes, result.time.median_ms));
  proto.set_verified(result.verified);
  proto.set_disturbed(result.disturbed);
}

v1::MeasureTransfersResponse Describe(const SizeResult& size, const DeviceInfo& device) {
  v1::MeasureTransfersResponse response;
  response.set_backend(device.backend);
  response.set_size_bytes(size.size);
  if (!device.pci_address.empty()) *response.mutable_link() = LinkToProto(size.link);
  for (const TransferResult& result : size.results) Describe(result, *response.add_results());
  if (const std::optional<LinkProbes>& probes = size.probes) {
    v1::LinkProbes& proto = *response.mutable_probes();
    Describe(probes->kernel_to_device, *proto.mutable_kernel_to_device());
    Describe(probes->kernel_from_device, *proto.mutable_kernel_from_device());
    Describe(probes->duplex_to_device, *proto.mutable_duplex_to_device());
    Describe(probes->duplex_from_device, *proto.mutable_duplex_from_device());
    Describe(probes->host_read, *proto.mutable_host_read());
  }
  return response;
}

void Describe(const std::vector<StepTimes>& timeline, v1::OverlapRun& run) {
  for (const StepTimes& times : timeline) {
    v1::ArrayTimeline& array = *run.add_arrays();
    const std::array stages = {array.mutable_copy_in(), array.mutable_kernel(),
                               array.mutable_copy_out()};
    for (int stage = 0; stage < kStageCount; ++stage) {
      stages[stage]->set_start_ms(absl::ToDoubleMilliseconds(times[stage].start));
      stages[stage]->set_end_ms(
          absl::ToDoubleMilliseconds(times[stage].start + times[stage].duration));
    }
    run.set_total_ms(array.copy_out().end_ms());
  }
}

}  // namespace

absl::Status ServeMeasureTransfers(const CallInfo& call, MessageStream& stream) {
  v1::MeasureTransfersRequest request;
  // Not through a job, which would count as traffic while this call waits for its turn.
  GF_ASSIGN_OR_RETURN(const std::optional<absl::Cord> wire, stream.Read());
  if (!wire) return absl::InvalidArgumentError("the stream ended before its first message");
  GF_RETURN_IF_ERROR(Parse(*wire, request));
  GF_ASSIGN_OR_RETURN(const TransferPlan plan, MakePlan(request));
  absl::Status status = MeasureTransfers(call, plan, [&](const SizeResult& size) {
    stream.Write(Serialize(Describe(size, call.engine.device().info())));
  });
  GF_RETURN_IF_ERROR(stream.WaitUntilUnsentAtMost(0));  // The sizes before a failure stand.
  return status;
}

absl::Status ServeMeasureNetwork(const CallInfo& call, MessageStream& stream) {
  constexpr std::array<int, 1> kPayload = {v1::MeasureNetworkRequest::kDataFieldNumber};
  static const absl::Cord& filler = *[] {
    std::string bytes(2 * kMiB, 0);
    FillPattern(std::as_writable_bytes(std::span(bytes)));
    return new absl::Cord(std::move(bytes));
  }();

  StreamJob job(call, stream);
  uint64_t received = 0;
  uint64_t wanted = 0;
  for (v1::MeasureNetworkRequest request;;) {
    GF_ASSIGN_OR_RETURN(std::optional<Chunk> chunk, job.Receive(kPayload, request));
    if (!chunk) break;
    received += chunk->payload(0).remaining();
    wanted = std::max(wanted, request.reply_bytes());
    GF_RETURN_IF_ERROR(
        CheckBounds("the number of bytes", std::max(received, wanted), 0, kMaxBenchmarkBytes));
  }
  for (uint64_t sent = 0; sent < wanted; sent += filler.size()) {
    GF_RETURN_IF_ERROR(job.Throttle());
    stream.Write(
        AsField(v1::MeasureNetworkResponse::kDataFieldNumber, filler.Subcord(0, wanted - sent)));
  }
  v1::MeasureNetworkResponse last;
  last.set_received_bytes(received);
  return job.SendLast(std::move(last));
}

absl::Status ServeMeasureOverlap(const CallInfo& call, const v1::MeasureOverlapRequest& request,
                                 v1::MeasureOverlapResponse& response) {
  OverlapPlan plan;
  if (request.has_arrays()) plan.arrays = request.arrays();
  if (request.has_array_bytes()) plan.array_bytes = request.array_bytes();
  if (request.has_kernel_ms()) plan.kernel_time = absl::Milliseconds(request.kernel_ms());
  if (request.has_depth()) plan.depth = request.depth();
  GF_ASSIGN_OR_RETURN(const OverlapResult result, MeasureOverlap(call, plan));

  response.set_backend(call.engine.device().info().backend);
  response.set_array_bytes(plan.array_bytes);
  response.set_depth(plan.depth);
  Describe(result.serial, *response.mutable_serial());
  Describe(result.pipelined, *response.mutable_pipelined());
  const auto median = [&](Stage stage) {
    std::vector<absl::Duration> samples(result.serial.size());
    std::ranges::transform(result.serial, samples.begin(),
                           [&](const StepTimes& times) { return times[stage].duration; });
    return Statistics::Of(std::move(samples)).median_ms;
  };
  response.set_copy_in_ms(median(kCopyIn));
  response.set_kernel_ms(median(kKernel));
  response.set_copy_out_ms(median(kCopyOut));
  if (result.both_ways_ms) response.set_both_ways_ms(*result.both_ways_ms);
  response.set_ideal_ms(plan.arrays * std::max({response.copy_in_ms(), response.kernel_ms(),
                                                response.copy_out_ms(), response.both_ways_ms()}));
  response.set_verified(result.verified);
  response.set_disturbed(result.disturbed);
  return absl::OkStatus();
}

}  // namespace gpuferry::server
