#include <algorithm>
#include <cstring>

#include "client/cpp/src/receiver.h"
#include "client/cpp/src/sender.h"
#include "client/cpp/src/session.h"
#include "gpuferry/client.h"
#include "gpuferry/mapping.h"

namespace gpuferry {
namespace {

// Sends `bytes` for the daemon to discard, or has it fill them.
absl::Status CrossNetwork(Session& session, bool upload, std::span<std::byte> bytes,
                          const CallOptions& options) {
  Operation operation(options, bytes.size());
  const auto stripe = [&](uint64_t start, uint64_t size) {
    const std::span<std::byte> part = bytes.subspan(start, size);
    v1::MeasureNetworkRequest header;
    header.set_reply_bytes(upload ? 0 : size);
    Sender sender(operation, header, v1::MeasureNetworkRequest::kDataFieldNumber,
                  part.first(upload ? size : 0));
    Receiver<v1::MeasureNetworkResponse> receiver(operation, part.first(upload ? 0 : size));
    GF_RETURN_IF_ERROR(Call(session.connections(), operation, "MeasureNetwork")
                           .Stream(std::ref(sender), std::ref(receiver)));
    return receiver.CheckComplete();
  };
  return operation.Finish(operation.RunStripes(bytes.size(), session.max_stripes(), stripe));
}

// Times calls, and finds out whether the daemon had others.
class Timer {
 public:
  using Transfer = std::function<absl::Status(const CallOptions&)>;

  Timer(const Client& client, const Repeats& repeats, const CallOptions& options)
      : client_(client), repeats_(repeats), options_{options.deadline, options.stop} {}

  absl::StatusOr<Statistics> Run(const Transfer& transfer, EndToEnd& result) {
    GF_ASSIGN_OR_RETURN(const auto before, client_.GetServerInfo(options_));
    uint64_t own_jobs = 0;
    staging_.clear();
    const auto once = [&]() -> absl::StatusOr<absl::Duration> {
      GF_RETURN_IF_ERROR(CheckBenchmarkTime(age_.elapsed()));
      Report report;
      const Stopwatch watch;
      GF_RETURN_IF_ERROR(transfer({options_.deadline, options_.stop, nullptr, &report}));
      const absl::Duration elapsed = watch.elapsed();
      own_jobs += report.stripes;
      staging_.push_back(report.timing.staging / report.stripes);
      return elapsed;
    };
    GF_ASSIGN_OR_RETURN(const Statistics time, repeats_.Run(once));
    GF_ASSIGN_OR_RETURN(const auto after, client_.GetServerInfo(options_));
    result.disturbed |= after.jobs_started() - before.jobs_ended() != own_jobs;
    return time;
  }

  // Of the last run.
  Statistics staging() const {
    return Statistics::Of({staging_.begin() + repeats_.warmup, staging_.end()});
  }

 private:
  const Client& client_;
  const Repeats& repeats_;
  const CallOptions options_;
  const Stopwatch age_;
  std::vector<absl::Duration> staging_;
};

}  // namespace

absl::Status Client::MeasureTransfers(
    const v1::MeasureTransfersRequest& request,
    const std::function<void(const v1::MeasureTransfersResponse&)>& on_size,
    const CallOptions& options) const {
  Operation operation(options);
  return Call(session_->connections(), operation, "MeasureTransfers")
      .Stream(request, [&](const grpc::ByteBuffer& wire) {
        v1::MeasureTransfersResponse response;
        GF_RETURN_IF_ERROR(Chunk::Parse(wire, {}, response).status());
        on_size(response);
        return absl::OkStatus();
      });
}

absl::StatusOr<v1::MeasureOverlapResponse> Client::MeasureOverlap(
    const v1::MeasureOverlapRequest& request, const CallOptions& options) const {
  return session_->Unary<v1::MeasureOverlapResponse>("MeasureOverlap", request, options);
}

absl::StatusOr<std::vector<EndToEnd>> Client::MeasureEndToEnd(uint64_t size, const Repeats& repeats,
                                                              const CallOptions& options) const {
  GF_RETURN_IF_ERROR(repeats.Check());
  GF_RETURN_IF_ERROR(CheckBounds("the size in bytes", size, 1, kMaxBenchmarkBytes));
  GF_RETURN_IF_ERROR(
      CheckBenchmarkVolume(4 * size * (repeats.iterations.value_or(3) + repeats.warmup)));
  GF_ASSIGN_OR_RETURN(const Buffer buffer, CreateBuffer({Dtype::kUint8, {size}}, options));
  GF_ASSIGN_OR_RETURN(const Mapping memory, Mapping::Anonymous(2 * size));
  const std::span<std::byte> from = memory.bytes().first(size);
  const std::span<std::byte> to = memory.bytes().last(size);
  FillPattern(from);

  Timer timer(*this, repeats, options);
  std::vector<EndToEnd> results;
  for (const bool upload : {true, false}) {
    EndToEnd& result = results.emplace_back(EndToEnd{size, upload, "grpc"});
    const auto cross = [&](const CallOptions& call) {
      return CrossNetwork(*session_, upload, upload ? from : to, call);
    };
    const auto transfer = [&](const CallOptions& call) {
      return upload ? UploadRange(from, buffer, 0, call) : DownloadRange(buffer, 0, to, call);
    };
    // Otherwise the network alone would pay for opening connections and touching pages.
    GF_RETURN_IF_ERROR(transfer({options.deadline, options.stop}));
    GF_ASSIGN_OR_RETURN(result.network, timer.Run(cross, result));
    std::ranges::fill(to, std::byte{0});
    GF_ASSIGN_OR_RETURN(result.total, timer.Run(transfer, result));
    if (upload) result.staging = timer.staging();
  }
  if (std::memcmp(from.data(), to.data(), size) != 0) {
    return absl::DataLossError("the downloaded bytes differ from the uploaded ones");
  }
  return results;
}

}  // namespace gpuferry
