#include "client/cpp/src/routing/daemon_connection.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

#include "gpuferry/wire/conversions.h"

namespace gpuferry {

absl::StatusOr<std::shared_ptr<DaemonConnection>> DaemonConnection::Connect(
    std::unique_ptr<Carrier> carrier, const ClientOptions& client, const CallOptions& options) {
  auto daemon = std::make_shared<DaemonConnection>(std::move(carrier), client);
  GF_ASSIGN_OR_RETURN(const auto info, daemon->Greet(options));
  daemon->keeper_.emplace(*daemon, absl::Milliseconds(info.limits().buffer_ttl_ms()));
  // Half of the limit, because the daemon may still count the previous transfer's streams.
  daemon->max_streams_ =
      static_cast<int>(std::clamp<int64_t>(info.limits().streams() / 2, 1, client.connections));
  if (client.transport == Transport::kShared) GF_RETURN_IF_ERROR(daemon->OpenShm(options).status());
  return daemon;
}

absl::StatusOr<v1::GetServerInfoResponse> DaemonConnection::Greet(const CallOptions& options) {
  const absl::Duration timeout = options.deadline - absl::Now();
  auto info = carrier_->Ask<v1::GetServerInfoResponse>({"GetServerInfo"},
                                                       v1::GetServerInfoRequest(), options);
  if (absl::IsUnauthenticated(info.status())) {
    return absl::UnauthenticatedError(
        absl::StrCat(carrier_->endpoint().ToString(), ": ", info.status().message(),
                     absl::StrContains(info.status().message(), "token")
                         ? "; see --token-file or GPUFERRY_CLIENT_TOKEN_FILE"
                         : "; see --tls-cert or GPUFERRY_CLIENT_TLS_CERT"));
  }
  if (!info.ok()) return carrier_->ExplainSilence(info.status(), timeout);
  carrier_->Meet(*info);
  if (asks_for_ttl_ && info->limits().max_buffer_ttl_ms() == 0) {
    return absl::UnimplementedError("the daemon at " + carrier_->endpoint().ToString() +
                                    " is too old to be asked for a TTL");
  }
  const std::lock_guard lock(mutex_);
  revision_ = info->revision();
  breaks_when_greeted_ = carrier_->CountBreaks();
  if (instance_ids_[0] != info->instance_id()) {
    instance_ids_.push_front(info->instance_id());
    if (instance_ids_.size() > 16) instance_ids_.pop_back();
    ask_again_ = absl::InfinitePast();
  }
  return info;
}

std::string DaemonConnection::instance_id() const {
  const std::lock_guard lock(mutex_);
  return instance_ids_[0];
}

absl::StatusOr<uint32_t> DaemonConnection::Revision(const CallOptions& options) {
  if (const std::lock_guard lock(mutex_); breaks_when_greeted_ == carrier_->CountBreaks())
    return revision_;
  const auto info = Greet(options);
  GF_RETURN_IF_ERROR(CheckLimits(options));
  GF_RETURN_IF_ERROR(info.status());
  return info->revision();
}

bool DaemonConnection::Issued(const std::string& buffer_id) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(instance_ids_, [&](const std::string& id) {
    return !id.empty() && buffer_id.starts_with(id);
  });
}

absl::StatusOr<Buffer> DaemonConnection::CreateBuffer(const ArraySpec& spec, MemoryKind kind,
                                                      bool pending, const CallOptions& options) {
  std::shared_ptr<ShmSession> owner;
  if (kind == MemoryKind::kShared) {
    GF_ASSIGN_OR_RETURN(owner, OpenShm(options));
    auto made = WithRoom(kind, options, [&] { return owner->Create(spec, options); });
    GF_RETURN_IF_ERROR(owner->Explain(made.status()));
    const auto region = std::make_shared<SharedRegion>(*std::move(made));
    return Buffer(shared_from_this(), region->info, region);
  }
  v1::CreateBufferRequest request;
  *request.mutable_spec() = ToProto(spec);
  request.set_pending(pending);
  request.set_kind(ToProto(kind));
  if (pending && spec.SizeBytes().value_or(0) >= kMinSharedBytes) {
    GF_ASSIGN_OR_RETURN(const uint32_t revision, Revision(options));
    if (revision > 0) owner = OpenShm(options).value_or(nullptr);
    if (owner) request.set_session_id(owner->id());
  }
  const Call call = {.method = "CreateBuffer", .changes_buffer = true};
  const auto response = WithRoom(kind, options, [&] {
    return carrier_->Ask<v1::CreateBufferResponse>(call, request, options);
  });
  GF_RETURN_IF_ERROR(owner ? owner->Explain(response.status()) : response.status());
  return Own(response->buffer());
}

absl::StatusOr<Buffer> DaemonConnection::CreateResult(const ArraySpec& spec,
                                                      const CallOptions& options) {
  GF_ASSIGN_OR_RETURN(const uint32_t revision, Revision(options));
  return CreateBuffer(spec, MemoryKind::kDevice, /*pending=*/revision > 0, options);
}

absl::StatusOr<Buffer> DaemonConnection::Own(const v1::Buffer& made) {
  GF_ASSIGN_OR_RETURN(BufferInfo info, FromProto(made));
  info.pending = false;  // Its owner is about to fill it.
  return Buffer(shared_from_this(), std::move(info));
}

absl::Status DaemonConnection::FreeBuffers(std::span<const std::string> ids,
                                           const CallOptions& options) {
  v1::FreeBufferRequest request;
  if (ids.size() == 1) {
    request.set_buffer_id(ids[0]);
  } else {
    request.mutable_buffer_ids()->Assign(ids.begin(), ids.end());
  }
  if (const std::shared_ptr<ShmSession> open = shm()) request.set_session_id(open->id());
  return carrier_->Ask<v1::FreeBufferResponse>({"FreeBuffer"}, request, options).status();
}

absl::StatusOr<std::shared_ptr<ShmSession>> DaemonConnection::OpenShm(const CallOptions& options) {
  if (transport_ == Transport::kGrpc || transport_ == Transport::kDirect) {
    return absl::FailedPreconditionError(absl::StrCat(
        "this client's transport is ", transport_ == Transport::kGrpc ? "grpc" : "direct",
        ", which shares no memory"));
  }
  std::unique_lock lock(mutex_);
  if (shm_ && shm_->IsOpen()) return shm_;
  if (absl::Now() < ask_again_) return why_no_shm_;
  lock.unlock();  // Each caller keeps its own deadline. If two get through, one session is dropped.
  auto opened =
      ShmSession::Open(*carrier_, std::bind_front(&LeaseKeeper::FreeLater, &*keeper_), options);
  if (absl::IsFailedPrecondition(
          opened.status())) {  // A daemon that has just died looks remote too.
    GF_RETURN_IF_ERROR(
        carrier_
            ->Ask<v1::GetServerInfoResponse>({"GetServerInfo"}, v1::GetServerInfoRequest(), options)
            .status());
  }
  lock.lock();
  if (shm_ && shm_->IsOpen()) return shm_;
  shm_ = opened.value_or(nullptr);
  if (absl::IsFailedPrecondition(opened.status())) {
    why_no_shm_ = opened.status();
    ask_again_ = absl::Now() + absl::Minutes(1);
  }
  return opened;
}

std::shared_ptr<ShmSession> DaemonConnection::shm() const {
  const std::lock_guard lock(mutex_);
  return shm_;
}

absl::StatusOr<SharedSlotPool::Claim> DaemonConnection::ClaimRing(ShmSession& session,
                                                                  CallContext& context) {
  return WithRoom(MemoryKind::kShared, context.limits(),
                  [&] { return session.slots().Prepare(context); });
}

}  // namespace gpuferry
