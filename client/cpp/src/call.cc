#include "client/cpp/src/call.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "grpcpp/generic/generic_stub.h"

#include "gpuferry/base/credential_file.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "gpuferry/wire/conversions.h"
#include "gpuferry/wire/grpc_types.h"
#include "gpuferry/wire/metadata.h"

namespace gpuferry {
namespace {

constexpr absl::Duration kCheckPeriod = absl::Milliseconds(20);
constexpr absl::Duration kGrace = absl::Seconds(1);

std::optional<int> NumberIn(const grpc::ClientContext& context, const char* trailer) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto found = trailers.find(trailer);
  int number = 0;
  if (found == trailers.end() ||
      !absl::SimpleAtoi({found->second.data(), found->second.size()}, &number))
    return std::nullopt;
  return number;
}

}  // namespace

Call::Call(Connections& connections, Operation& operation, const char* method, Kind kind)
    : connections_(connections),
      operation_(operation),
      method_(*method == '/' ? method : MethodPath(method)),
      grace_(kind == kChangesBuffer ? kGrace : absl::ZeroDuration()),
      channel_(connections.Take()) {}

void Call::NewContext() {
  context_.emplace();
  if (const auto credentials = connections_.credentials().Current();
      !credentials->authorization.empty()) {
    context_->AddMetadata(kAuthorizationHeader, credentials->authorization);
  }
  if (const char* part = operation_.part()) {
    context_->AddMetadata(kPartHeader, part);
    context_->AddMetadata(kRingHeader, operation_.crowd()->name);
  }
  if (operation_.deadline() != absl::InfiniteFuture()) {
    context_->set_deadline(absl::ToChronoTime(operation_.deadline() + grace_));
  }
}

Call::~Call() {
  queue_.Shutdown();
  void* tag = nullptr;
  for (bool ok = false; queue_.Next(&tag, &ok);) {
  }
}

absl::Status Call::Unary(const absl::Cord& request, google::protobuf::MessageLite& response,
                         absl::Duration spin) {
  return operation_.RunWhenAdmitted([&] { return TryUnary(request, response, spin); });
}

absl::Status Call::TryUnary(const absl::Cord& request, google::protobuf::MessageLite& response,
                            absl::Duration spin) {
  GF_RETURN_IF_ERROR(operation_.Check());
  NewContext();
  grpc::ByteBuffer reply;
  grpc::Status status;
  const auto rpc =
      grpc::GenericStub(channel_).PrepareUnaryCall(&*context_, method_, ToGrpc(request), &queue_);
  rpc->StartCall();
  rpc->Finish(&reply, &status, &status);
  if (bool ok = false; !Spin(spin)) Next(ok);
  connections_.SetSilent(!status.ok() && !operation_.Check().ok());
  if (!status.ok()) return Outcome(status);
  if (RingCrowd* crowd = operation_.crowd())
    crowd->busy = NumberIn(*context_, kBusyRingsTrailer).value_or(1);
  GF_ASSIGN_OR_RETURN(const absl::Cord wire, FromGrpc(reply));
  return Parse(wire, response);
}

absl::Status Call::Unary(const google::protobuf::MessageLite& request,
                         google::protobuf::MessageLite& response, absl::Duration spin) {
  return Unary(Serialize(request), response, spin);
}

absl::Status Call::Stream(const Producer& produce, const Consumer& consume) {
  GF_RETURN_IF_ERROR(operation_.Check());
  NewContext();
  context_->AddMetadata(kHeartbeatHeader, "1");
  const int64_t crowding = connections_.crowding();
  const auto rpc = grpc::GenericStub(channel_).PrepareCall(&*context_, method_, &queue_);
  bool ok = false;
  rpc->StartCall(this);
  Next(ok);

  // Each flag's address is its operation's tag.
  bool reading = ok;
  bool writing = false;
  bool closing = false;
  grpc::ByteBuffer incoming;
  const auto write_next = [&] {
    if (const std::optional<absl::Cord> message = stopping_.ok() ? produce() : std::nullopt) {
      writing = true;
      rpc->Write(ToGrpc(*message), &writing);
    } else {
      closing = true;
      rpc->WritesDone(&closing);
    }
  };
  if (ok) {
    rpc->Read(&incoming, &reading);
    write_next();
  }
  while (reading || writing || closing) {
    void* tag = Next(ok);
    *static_cast<bool*>(tag) = false;
    if (!ok || cancelled_) continue;
    if (tag == &writing && reading) {
      write_next();
    } else if (tag == &reading) {
      const absl::StatusOr<absl::Cord> message = FromGrpc(incoming);
      incoming.Clear();
      reading = true;
      rpc->Read(&incoming, &reading);
      if (message.ok() && message->empty()) continue;  // a heartbeat
      if (absl::Status status = message.ok() ? consume(*message) : message.status(); !status.ok())
        Abort(std::move(status));
    }
  }

  grpc::Status status;
  rpc->Finish(&status, &status);
  Next(ok);
  connections_.SetSilent(!status.ok() && !operation_.Check().ok());
  if (status.ok()) {
    const std::optional<int> queue = NumberIn(*context_, kQueueTrailer);
    connections_.SetCrowding(queue ? crowding * *queue : crowding / 2);
  }
  return Outcome(status);
}

absl::Status Call::Stream(const google::protobuf::MessageLite& request, const Consumer& consume) {
  std::optional<absl::Cord> only = Serialize(request);
  return Stream([&] { return std::exchange(only, std::nullopt); }, consume);
}

void* Call::Next(bool& ok) {
  while (true) {
    stopping_.Update(operation_.Check());
    if (!stopping_.ok()) {
      give_up_ = std::min(give_up_, absl::Now() + grace_);
      if (absl::Now() >= give_up_) Abort(stopping_);
    }
    void* tag = nullptr;
    if (queue_.AsyncNext(&tag, &ok, absl::ToChronoTime(absl::Now() + kCheckPeriod)) ==
        grpc::CompletionQueue::GOT_EVENT) {
      return tag;
    }
  }
}

bool Call::Spin(absl::Duration patience) {
  if (!connections_.busy_wait() || patience == absl::ZeroDuration()) return false;
  const SpinPermit permit;
  for (const Stopwatch watch; permit && watch.elapsed() < patience;) {
    void* tag = nullptr;
    if (bool ok = false; queue_.AsyncNext(&tag, &ok, gpr_inf_past(GPR_CLOCK_MONOTONIC)) ==
                         grpc::CompletionQueue::GOT_EVENT) {
      return true;
    }
  }
  return false;
}

void Call::Abort(absl::Status why) {
  stopping_.Update(std::move(why));
  if (!std::exchange(cancelled_, true)) context_->TryCancel();
}

absl::Status Call::Outcome(const grpc::Status& status) const {
  if (!stopping_.ok() && (cancelled_ || !status.ok())) return stopping_;
  // This is all that gRPC says when it cannot load the files.
  if (!status.ok() && connections_.credentials().tls() &&
      (absl::StartsWith(status.error_message(), "empty address list") ||
       absl::StartsWith(status.error_message(), "Failed to create secure client channel"))) {
    return absl::UnavailableError("TLS cannot use the CA, certificate or key; does the key match?");
  }
  if (status.error_code() == grpc::StatusCode::UNAVAILABLE) {
    return Annotate(FromGrpc(status), connections_.endpoint().ToString());
  }

  // The daemon's end of an expired call can arrive as a bare cancellation.
  if (status.error_code() == grpc::StatusCode::CANCELLED) {
    GF_RETURN_IF_ERROR(operation_.Check());
    return absl::UnavailableError(
        "the daemon cancelled the call: it is shutting down, or this client stood still for its "
        "stall timeout");
  }
  absl::Status outcome = FromGrpc(status);
  if (!status.ok() && NumberIn(*context_, kBusyTrailer)) {
    outcome.SetPayload(kBusyTrailer, {});
  }
  return outcome;
}

}  // namespace gpuferry
