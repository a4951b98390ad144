#include <algorithm>
#include <cstring>

#include "client/cpp/src/fleet.h"
#include "client/cpp/src/local_work.h"
#include "client/cpp/src/receiver.h"
#include "client/cpp/src/sender.h"
#include "client/cpp/src/transfers.h"
#include "gpuferry/base/mapping.h"
#include "gpuferry/client.h"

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
      own_jobs += report.calls;
      result.path = report.transport;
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

// Times `transfer` up and then down, and checks what came back.
absl::Status MeasurePath(
    Timer& timer, std::span<std::byte> from, std::span<std::byte> to,
    const std::function<absl::Status(bool upload, const CallOptions&)>& transfer,
    std::vector<EndToEnd>& results) {
  FillPattern(from);
  std::ranges::fill(to, std::byte{0});
  for (const bool upload : {true, false}) {
    EndToEnd& result = results.emplace_back(EndToEnd{from.size(), upload});
    GF_ASSIGN_OR_RETURN(result.total, timer.Run(std::bind_front(transfer, upload), result));
    if (result.path == "ring" || (result.path == "grpc" && upload))
      result.staging = timer.staging();
  }
  if (std::memcmp(from.data(), to.data(), from.size()) == 0) return absl::OkStatus();
  return absl::DataLossError("the downloaded bytes differ from the uploaded ones");
}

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
  return fleet_->Run(Needs::Home().Once(), options, [&](const auto& session, Operation& operation) {
    return operation.RunWhenAdmitted([&] {
      return Call(session->connections(), operation, "MeasureTransfers").Stream(request, consume);
    });
  });
}

absl::StatusOr<v1::MeasureOverlapResponse> Client::MeasureOverlap(
    const v1::MeasureOverlapRequest& request, const CallOptions& options) const {
  return fleet_->Unary<v1::MeasureOverlapResponse>(Needs::Home().Once(), "MeasureOverlap", request,
                                                   options);
}

absl::StatusOr<std::vector<EndToEnd>> Client::MeasureEndToEnd(uint64_t size, const Repeats& repeats,
                                                              const CallOptions& options) const {
  GF_RETURN_IF_ERROR(repeats.Check());
  GF_RETURN_IF_ERROR(CheckBounds("the size in bytes", size, 1, kMaxBenchmarkBytes));
  GF_RETURN_IF_ERROR(
      CheckBenchmarkVolume(8 * size * (repeats.iterations.value_or(3) + repeats.warmup)));
  GF_ASSIGN_OR_RETURN(const Mapping memory, Mapping::Anonymous(2 * size));
  const std::shared_ptr<Session> session = fleet_->Home(options).session;
  const Client client(Fleet::Of(session));  // A retry would spoil the timing.
  Timer timer(client, repeats, options);
  std::vector<EndToEnd> results;
  // Each path has a new buffer, so that none can pass on what another uploaded.
  const auto measure = [&](std::span<std::byte> host, bool streamed) -> absl::Status {
    GF_ASSIGN_OR_RETURN(const Buffer buffer, client.CreateBuffer({Dtype::kUint8, {size}}, options));
    const std::span from = host.first(size);
    const std::span to = host.last(size);
    return MeasurePath(
        timer, from, to,
        [&](bool upload, const CallOptions& call) {
          if (!streamed)
            return upload ? client.UploadRange(from, buffer, 0, call)
                          : client.DownloadRange(buffer, 0, to, call);
          Operation operation(call, size);
          return operation.Finish(upload ? StreamTo(*session, operation, from, buffer.id(), 0)
                                         : StreamFrom(*session, operation, buffer.id(), 0, to));
        },
        results);
  };

  if (session->transport() != Transport::kShared) {
    GF_RETURN_IF_ERROR(measure(memory.bytes(), /*streamed=*/true));
    for (EndToEnd& result : results) {
      GF_ASSIGN_OR_RETURN(result.network, timer.Run(
                                              [&](const CallOptions& call) {
                                                return CrossNetwork(*session, result.upload,
                                                                    memory.bytes().first(size),
                                                                    call);
                                              },
                                              result));
    }
  }
  if (absl::Status local = client.CheckSharedMemory(options); !local.ok()) {
    if (absl::IsFailedPrecondition(local) && !results.empty()) return results;
    return local;
  }
  if (size >= kMinLocalBytes || session->transport() == Transport::kShared) {
    const size_t earlier = results.size();
    GF_RETURN_IF_ERROR(measure(memory.bytes(), /*streamed=*/false));
    if (results.back().path != "ring") results.resize(earlier);  // The daemon had no room for it.
  }
  const auto shared =
      client.CreateBuffer({Dtype::kUint8, {2 * size}}, MemoryKind::kShared, options);
  if (!shared.ok() && IsAboutSharing(shared.status()) && session->transport() == Transport::kAuto) {
    return results;
  }
  GF_RETURN_IF_ERROR(shared.status());
  GF_RETURN_IF_ERROR(measure(shared->bytes(), /*streamed=*/false));
  return results;
}

}  // namespace gpuferry
