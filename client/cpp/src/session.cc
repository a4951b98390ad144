#include "client/cpp/src/session.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

#include "gpuferry/wire.h"

namespace gpuferry {
namespace {

absl::Status CannotConnect(const Address& address, const absl::Status& cause,
                           absl::Duration timeout) {
  // gRPC puts the system's own words at the end of a long message.
  std::string why(cause.message());
  if (absl::IsDeadlineExceeded(cause)) {
    why = "no answer within " + absl::FormatDuration(timeout);
  } else if (absl::IsUnimplemented(cause)) {
    why = "what answers there is not gpuferry";
  } else if (const size_t colon = why.rfind(": "); colon != std::string::npos) {
    why.erase(0, colon + 2);
  }
  return absl::UnavailableError(absl::StrCat(
      "cannot connect to ", address.ToString(), " (", why, "); start a daemon with `gpuferryd",
      address.ToString() == kDefaultAddress ? "" : " --listen " + address.ToString(),
      "`, or name another in GPUFERRY_SERVER"));
}

}  // namespace

absl::StatusOr<std::shared_ptr<Session>> Session::Connect(const ClientOptions& options) {
  if (options.connections < 1 || options.connections > 64) {
    return absl::InvalidArgumentError(
        absl::StrCat("a client has 1 to 64 connections, not ", options.connections));
  }
  GF_ASSIGN_OR_RETURN(const Address address,
                      Address::Parse(options.address.empty() ? DefaultAddress() : options.address));
  auto session = std::make_shared<Session>(address, options);
  const auto info = session->Unary<v1::GetServerInfoResponse>(
      "GetServerInfo", v1::GetServerInfoRequest(),
      {.deadline = absl::Now() + options.connect_timeout});
  if (!info.ok()) {
    const bool answered = (*session->connections_.Take())->GetState(false) == GRPC_CHANNEL_READY &&
                          !absl::IsUnimplemented(info.status()) &&
                          !absl::IsDeadlineExceeded(info.status());
    return answered ? info.status()
                    : CannotConnect(address, info.status(), options.connect_timeout);
  }
  session->renewer_.emplace(session->connections_,
                            absl::Milliseconds(info->limits().buffer_ttl_ms()));
  // Half of the limit, because the daemon may still count the previous transfer's streams.
  session->max_streams_ =
      static_cast<int>(std::clamp<int64_t>(info->limits().streams() / 2, 1, options.connections));
  if (options.transport == Transport::kShared) {
    GF_RETURN_IF_ERROR(
        session->OpenLocal({.deadline = absl::Now() + options.connect_timeout}).status());
  }
  return session;
}

absl::StatusOr<BufferInfo> Session::CreateBuffer(const ArraySpec& spec, MemoryKind kind,
                                                 bool pending, const CallOptions& options) {
  v1::CreateBufferRequest request;
  *request.mutable_spec() = ToProto(spec);
  request.set_pending(pending);
  request.set_kind(ToProto(kind));
  GF_ASSIGN_OR_RETURN(
      const auto response,
      Unary<v1::CreateBufferResponse>("CreateBuffer", request, options, Call::kChangesBuffer));
  return FromProto(response.buffer());
}

absl::Status Session::FreeBuffer(const std::string& id, const CallOptions& options) {
  if (const std::shared_ptr<Local> open = local()) return open->link->Free(id, options);
  v1::FreeBufferRequest request;
  request.set_buffer_id(id);
  return Unary<v1::FreeBufferResponse>("FreeBuffer", request, options).status();
}

absl::StatusOr<std::shared_ptr<Session::Local>> Session::OpenLocal(const CallOptions& options) {
  if (transport_ == Transport::kGrpc) {
    return absl::FailedPreconditionError("this client's transport is grpc, which shares no memory");
  }
  std::unique_lock lock(mutex_);
  if (local_ && local_->link->IsOpen()) return local_;
  if (absl::Now() < ask_again_) return not_local_;
  lock.unlock();  // Each caller keeps its own deadline. If two get through, one link is dropped.
  absl::StatusOr<std::unique_ptr<LocalLink>> link = LocalLink::Open(connections_, options);
  lock.lock();
  if (local_ && local_->link->IsOpen()) return local_;
  if (link.ok()) return local_ = std::make_shared<Local>(*std::move(link));
  local_ = nullptr;
  if (absl::IsFailedPrecondition(link.status())) {
    not_local_ = link.status();
    ask_again_ = absl::Now() + absl::Minutes(1);
  }
  return link.status();
}

std::shared_ptr<Session::Local> Session::local() const {
  const std::lock_guard lock(mutex_);
  return local_;
}

}  // namespace gpuferry
