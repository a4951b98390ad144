#include <algorithm>
#include <cstring>

#include "client/cpp/src/ops/exchange.h"
#include "client/cpp/src/ops/transfers.h"
#include "gpuferry/base/mapping.h"
#include "gpuferry/client.h"

namespace gpuferry {
namespace {

// A transfer's stripes, with no buffer: the daemon discards what it gets, or sends filler.
class NetworkTest final : public Transfer {
 public:
  using Transfer::Transfer;

 private:
  absl::Status Stream(const Operands& part, uint64_t) override {
    using Request = v1::MeasureNetworkRequest;
    Request header;
    header.set_reply_bytes(part.out_memory().size());
    Exchange<Request, v1::MeasureNetworkResponse> exchange("MeasureNetwork", header,
                                                           {Request::kDataFieldNumber});
    return exchange.Run(daemon.carrier(), context, part).status();
  }
};

// Moves `host` to or from `buffer` in streams, whatever the client's transport.
template <typename Kind>
absl::Status RunInStreams(DaemonConnection& daemon, const BufferInfo& buffer,
                          std::span<std::byte> host, bool upload, const CallOptions& options) {
  Operands operands = {{Operand::Bytes(host), RangeOf(buffer, 0, host.size())}, true};
  if (!upload) std::swap(operands.all[0], operands.all[1]);
  CallContext context(options);
  return context.Run([&] { return Kind(daemon, context, operands).RunInStripes(); });
}

// Times calls, and finds out whether the daemon had others.
class Timer {
 public:
  using Step = std::function<absl::Status(const CallOptions&)>;

  Timer(const Client& client, const Repeats& repeats, const CallOptions& options)
      : client_(client), repeats_(repeats), options_{options.deadline, options.stop} {}

  absl::StatusOr<Statistics> Run(const Step& transfer, EndToEnd& result) {
    GF_ASSIGN_OR_RETURN(const auto before, client_.GetServerInfo(options_));
    uint64_t own_jobs = 0;
    staging_.clear();
    const auto once = [&]() -> absl::StatusOr<absl::Duration> {
      GF_RETURN_IF_ERROR(CheckBenchmarkTime(age_.elapsed()));
      Report report;
      const Stopwatch watch;
      GF_RETURN_IF_ERROR(transfer({options_.deadline, options_.stop, nullptr, &report}));
      const absl::Duration elapsed = watch.elapsed();
      own_jobs += report.calls;
      result.path = report.transport;
      result.carrier = report.carrier;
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
  const auto consume = [&](const absl::Cord& wire) {
    v1::MeasureTransfersResponse response;
    GF_RETURN_IF_ERROR(Parse(wire, response));
    on_size(response);
    return absl::OkStatus();
  };
  const auto attempt = [&](DaemonConnection& daemon, CallContext& context) {
    Call call = {"MeasureTransfers"};
    return call.WhenAdmitted([&] {
      std::optional<absl::Cord> only = Serialize(request);
      const auto produce = [&] { return std::exchange(only, std::nullopt); };
      return daemon.carrier().Stream(context, call, produce, consume);
    });
  };
  return router_->Run({.home = true, .once = true}, options, attempt);
}

absl::StatusOr<v1::MeasureOverlapResponse> Client::MeasureOverlap(
    const v1::MeasureOverlapRequest& request, const CallOptions& options) const {
  return router_->Ask<v1::MeasureOverlapResponse>({.home = true, .once = true}, "MeasureOverlap",
                                                  request, options);
}

absl::StatusOr<std::vector<EndToEnd>> Client::MeasureEndToEnd(uint64_t size, const Repeats& repeats,
                                                              const CallOptions& options) const {
  GF_RETURN_IF_ERROR(repeats.Check());
  GF_RETURN_IF_ERROR(CheckBounds("the size in bytes", size, 1, kMaxBenchmarkBytes));
  GF_RETURN_IF_ERROR(
      CheckBenchmarkVolume(8 * size * (repeats.iterations.value_or(3) + repeats.warmup)));
  GF_ASSIGN_OR_RETURN(const Mapping memory, Mapping::Anonymous(2 * size));
  const std::shared_ptr<DaemonConnection> daemon = router_->Home(options).daemon;
  const Client client(
      std::make_shared<Router>(std::make_unique<Membership>(daemon)));  // No retries.
  Timer timer(client, repeats, options);
  std::vector<EndToEnd> results;
  // Each path has a new buffer, so that none can pass on what another uploaded.
  const auto measure = [&](std::span<std::byte> host, bool streamed) -> absl::Status {
    GF_ASSIGN_OR_RETURN(const Buffer buffer, client.CreateBuffer({Dtype::kUint8, {size}}, options));
    const std::span from = host.first(size);
    const std::span to = host.last(size);
    const auto transfer = [&](bool upload, const CallOptions& call) {
      if (streamed)
        return RunInStreams<Transfer>(*daemon, buffer, upload ? from : to, upload, call);
      return upload ? client.UploadRange(from, buffer, 0, call)
                    : client.DownloadRange(buffer, 0, to, call);
    };
    FillPattern(from);
    std::ranges::fill(to, std::byte{0});
    for (const bool upload : {true, false}) {
      EndToEnd& result = results.emplace_back(EndToEnd{size, upload});
      GF_ASSIGN_OR_RETURN(result.total, timer.Run(std::bind_front(transfer, upload), result));
      if (result.path == "ring" || (streamed && upload)) result.staging = timer.staging();
    }
    if (std::memcmp(from.data(), to.data(), size) == 0) return absl::OkStatus();
    return absl::DataLossError("the downloaded bytes differ from the uploaded ones");
  };

  if (daemon->transport() != Transport::kShared) {
    GF_RETURN_IF_ERROR(measure(memory.bytes(), /*streamed=*/true));
    for (EndToEnd& result : results) {
      const auto cross = [&](const CallOptions& call) {
        return RunInStreams<NetworkTest>(*daemon, {.id = "none"}, memory.bytes().first(size),
                                         result.upload, call);
      };
      GF_ASSIGN_OR_RETURN(result.network, timer.Run(cross, result));
    }
  }
  if (absl::Status shm = client.CheckSharedMemory(options); !shm.ok()) {
    if (absl::IsFailedPrecondition(shm) && !results.empty()) return results;
    return shm;
  }
  if (daemon->PrefersRing(size)) {
    const size_t earlier = results.size();
    GF_RETURN_IF_ERROR(measure(memory.bytes(), /*streamed=*/false));
    if (results.back().path != "ring") results.resize(earlier);  // The daemon had no room for it.
  }
  const auto shared =
      client.CreateBuffer({Dtype::kUint8, {2 * size}}, MemoryKind::kShared, options);
  if (!shared.ok() && IsAboutSharing(shared.status()) && daemon->transport() == Transport::kAuto) {
    return results;
  }
  GF_RETURN_IF_ERROR(shared.status());
  GF_RETURN_IF_ERROR(measure(shared->bytes(), /*streamed=*/false));
  return results;
}

}  // namespace gpuferry
