#include "client/cpp/src/session.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

#include "gpuferry/wire/address.h"
#include "gpuferry/wire/conversions.h"

namespace gpuferry {

absl::Status ExplainSilence(Connections& connections, const absl::Status& failure,
                            absl::Duration timeout) {
  if (absl::IsCancelled(failure) ||
      (connections.Take()->GetState(false) == GRPC_CHANNEL_READY &&
       !absl::IsUnimplemented(failure) && !absl::IsDeadlineExceeded(failure))) {
    return failure;
  }
  const std::string address = connections.endpoint().address.ToString();
  std::string why(failure.message());
  std::string remedy = absl::StrCat("start a daemon with `gpuferryd",
                                    address == kDefaultAddress ? "" : " --listen " + address,
                                    "`, or name another in GPUFERRY_SERVER");
  const auto says = [&](const char* text) {
    return absl::StrContains(absl::AsciiStrToLower(why), text);
  };
  const bool hung_up = says("socket closed") || says("reset by peer") || says("broken pipe") ||
                       says("end of tcp stream");
  if (connections.credentials().tls() &&
      (hung_up || says("handshake") || says("ssl") || says("tls") || says("certificate"))) {
    remedy =
        "check that the daemon uses TLS, that the CA signed its certificate for this name, and "
        "that it trusts any client certificate";
  } else if (hung_up) {
    remedy =
        "if the daemon uses TLS, give its CA with --tls-ca or GPUFERRY_CLIENT_TLS_CA; or else " +
        remedy;
  }
  if (const std::string proxy = connections.endpoint().proxy(); !proxy.empty()) {
    remedy =
        "it went through the proxy " + proxy + ", which no_proxy can bypass; or else " + remedy;
  }
  // gRPC puts the system's own words at the end of a long message.
  if (absl::IsDeadlineExceeded(failure)) {
    why = "no answer within " + absl::FormatDuration(absl::Ceil(timeout, absl::Milliseconds(10)));
  } else if (absl::IsUnimplemented(failure)) {
    why = "what answers there is not gpuferry";
  } else if (const size_t colon = why.rfind(": "); colon != std::string::npos) {
    why.erase(0, colon + 2);
  }
  return absl::UnavailableError(absl::StrCat(
      "cannot connect to ", connections.endpoint().ToString(), " (", why, "); ", remedy));
}

absl::StatusOr<std::shared_ptr<Session>> Session::Connect(
    const Endpoint& endpoint, const std::shared_ptr<Credentials>& credentials,
    const ClientOptions& client, const CallOptions& options) {
  auto session = std::make_shared<Session>(endpoint, credentials, client);
  GF_ASSIGN_OR_RETURN(const auto info, session->Greet(options));
  session->keeper_.emplace(*session, absl::Milliseconds(info.limits().buffer_ttl_ms()));
  // Half of the limit, because the daemon may still count the previous transfer's streams.
  session->max_streams_ =
      static_cast<int>(std::clamp<int64_t>(info.limits().streams() / 2, 1, client.connections));
  if (client.transport == Transport::kShared)
    GF_RETURN_IF_ERROR(session->OpenLocal(options).status());
  return session;
}

absl::StatusOr<v1::GetServerInfoResponse> Session::Greet(const CallOptions& options) {
  const absl::Duration timeout = options.deadline - absl::Now();
  auto info =
      Unary<v1::GetServerInfoResponse>("GetServerInfo", v1::GetServerInfoRequest(), options);
  if (absl::IsUnauthenticated(info.status())) {
    return absl::UnauthenticatedError(
        absl::StrCat(connections_.endpoint().ToString(), ": ", info.status().message(),
                     absl::StrContains(info.status().message(), "token")
                         ? "; see --token-file or GPUFERRY_CLIENT_TOKEN_FILE"
                         : "; see --tls-cert or GPUFERRY_CLIENT_TLS_CERT"));
  }
  if (!info.ok()) return ExplainSilence(connections_, info.status(), timeout);
  const std::lock_guard lock(mutex_);
  revision_ = info->revision();
  breaks_when_greeted_ = connections_.breaks();
  if (instance_ids_[0] != info->instance_id()) {
    instance_ids_.push_front(info->instance_id());
    if (instance_ids_.size() > 16) instance_ids_.pop_back();
    ask_again_ = absl::InfinitePast();
  }
  return info;
}

std::string Session::instance_id() const {
  const std::lock_guard lock(mutex_);
  return instance_ids_[0];
}

absl::StatusOr<uint32_t> Session::Revision(const CallOptions& options) {
  connections_.Take();  // It notices a break.
  if (const std::lock_guard lock(mutex_); breaks_when_greeted_ == connections_.breaks())
    return revision_;
  const auto info = Greet(options);
  GF_RETURN_IF_ERROR(Operation(options).Check());
  GF_RETURN_IF_ERROR(info.status());
  return info->revision();
}

bool Session::Issued(const std::string& buffer_id) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(instance_ids_, [&](const std::string& id) {
    return !id.empty() && buffer_id.starts_with(id);
  });
}

absl::StatusOr<BufferInfo> Session::CreateBuffer(const ArraySpec& spec, MemoryKind kind,
                                                 bool pending, const CallOptions& options) {
  v1::CreateBufferRequest request;
  *request.mutable_spec() = ToProto(spec);
  request.set_pending(pending);
  request.set_kind(ToProto(kind));
  std::shared_ptr<Local> owner;
  if (pending && spec.SizeBytes().value_or(0) >= kMinLocalBytes) {
    GF_ASSIGN_OR_RETURN(const uint32_t revision, Revision(options));
    if (revision > 0) owner = OpenLocal(options).value_or(nullptr);
    if (owner) request.set_session_id(owner->link->session_id());
  }
  absl::StatusOr<v1::CreateBufferResponse> response;
  const absl::Status status = WithRoom(kind, options, [&] {
    response =
        Unary<v1::CreateBufferResponse>("CreateBuffer", request, options, Call::kChangesBuffer);
    return response.status();
  });
  GF_RETURN_IF_ERROR(owner ? owner->link->Explain(status) : status);
  GF_ASSIGN_OR_RETURN(BufferInfo info, FromProto(response->buffer()));
  info.pending = false;  // Its owner is about to fill it.
  return info;
}

absl::Status Session::FreeBuffers(std::span<const std::string> ids, const CallOptions& options) {
  v1::FreeBufferRequest request;
  if (ids.size() == 1) {
    request.set_buffer_id(ids[0]);
  } else {
    request.mutable_buffer_ids()->Assign(ids.begin(), ids.end());
  }
  if (const std::shared_ptr<Local> open = local()) request.set_session_id(open->link->session_id());
  return Unary<v1::FreeBufferResponse>("FreeBuffer", request, options).status();
}

absl::Status Session::WithRoom(MemoryKind kind, const CallOptions& options,
                               absl::FunctionRef<absl::Status()> allocate) {
  const bool had_frees = keeper_->has_frees();
  absl::Status status = allocate();
  if (!absl::IsResourceExhausted(status)) return status;
  const std::shared_ptr<Local> open = local();
  const bool gave_way = kind != MemoryKind::kDevice && open && open->ring.GiveWay();
  if (!had_frees && !gave_way) return status;
  keeper_->AwaitFrees(options);
  return allocate();
}

absl::StatusOr<std::shared_ptr<Session::Local>> Session::OpenLocal(const CallOptions& options) {
  if (transport_ == Transport::kGrpc) {
    return absl::FailedPreconditionError("this client's transport is grpc, which shares no memory");
  }
  std::unique_lock lock(mutex_);
  if (local_ && local_->link->IsOpen()) return local_;
  if (absl::Now() < ask_again_) return not_local_;
  lock.unlock();  // Each caller keeps its own deadline. If two get through, one link is dropped.
  absl::StatusOr<std::unique_ptr<LocalLink>> link =
      LocalLink::Open(connections_, *keeper_, options);
  if (absl::IsFailedPrecondition(link.status())) {  // A daemon that has just died looks remote too.
    GF_RETURN_IF_ERROR(
        Unary<v1::GetServerInfoResponse>("GetServerInfo", v1::GetServerInfoRequest(), options)
            .status());
  }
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
