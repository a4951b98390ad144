// Connecting, and the life of buffers. Its neighbours have the rest of Client.

#include "gpuferry/client.h"

#include <set>

#include "absl/time/clock.h"

#include "client/cpp/src/fleet.h"
#include "gpuferry/wire/address.h"
#include "gpuferry/wire/client_health.pb.h"
#include "gpuferry/wire/conversions.h"

namespace gpuferry {
namespace {

constexpr absl::Duration kFreeTimeout = absl::Seconds(5);

absl::Status ListOn(Session& session, const CallOptions& options,
                    std::vector<BufferInfo>& buffers) {
  session.keeper().AwaitFrees(options);
  v1::ListBuffersRequest request;
  request.set_page_size(1000);
  std::vector<BufferInfo> found;
  do {
    GF_ASSIGN_OR_RETURN(const auto page,
                        session.Unary<v1::ListBuffersResponse>("ListBuffers", request, options));
    for (const v1::Buffer& buffer : page.buffers()) {
      GF_ASSIGN_OR_RETURN(found.emplace_back(), FromProto(buffer));
    }
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  buffers.insert(buffers.end(), found.begin(), found.end());
  return absl::OkStatus();
}

}  // namespace

Buffer::Buffer(std::shared_ptr<Session> session, BufferInfo info,
               std::shared_ptr<SharedRegion> region)
    : session_(std::move(session)), info_(std::move(info)), region_(std::move(region)) {
  if (!region_) session_->keeper().Add(info_.id);
}

std::span<std::byte> Buffer::bytes() const {
  return region_ ? region_->mapping.bytes() : std::span<std::byte>();
}

Buffer& Buffer::operator=(Buffer other) noexcept {
  std::swap(session_, other.session_);
  std::swap(info_, other.info_);
  std::swap(region_, other.region_);
  return *this;
}

Buffer::~Buffer() {
  if (const std::shared_ptr<Session> session = session_) session->keeper().FreeLater(Release().id);
}

absl::Status Buffer::Free() {
  const std::shared_ptr<Session> session = session_;
  if (!session) return absl::OkStatus();
  const std::string id = Release().id;
  absl::Status status = session->FreeBuffers({&id, 1}, {.deadline = absl::Now() + kFreeTimeout});
  if (!status.ok() && !absl::IsNotFound(status)) session->keeper().FreeLater(id);
  return status;
}

BufferInfo Buffer::Release() {
  if (const std::shared_ptr<Session> session = std::exchange(session_, nullptr)) {
    session->keeper().Remove(info_.id);
    // Before it is unmapped, since the addresses may then be used for something else.
    if (const auto local = session->local(); local && region_) local->link->Forget(info_.id);
  }
  region_.reset();
  return std::exchange(info_, {});
}

absl::StatusOr<Client> Client::Connect(const ClientOptions& options) {
  GF_ASSIGN_OR_RETURN(auto fleet, Fleet::Connect(options));
  return Client(std::move(fleet));
}

absl::Status Client::CheckHealth(const ClientOptions& options) {
  GF_ASSIGN_OR_RETURN(
      const auto addresses,
      Address::ParseList(options.address.empty() ? DefaultAddress() : options.address));
  GF_ASSIGN_OR_RETURN(const auto credentials,
                      Credentials::Load(options.security, /*with_token=*/false));
  for (const Address& address : addresses) {
    GF_RETURN_IF_ERROR(credentials->CheckFitFor(address));
    Connections connections({address}, credentials, 1, /*busy_wait=*/false);
    const auto state = CallUnary<health::HealthCheckResponse>(
        connections, "/grpc.health.v1.Health/Check", health::HealthCheckRequest(),
        {.deadline = absl::Now() + options.connect_timeout});
    if (!state.ok()) return ExplainSilence(connections, state.status(), options.connect_timeout);
    if (state->status() != health::HealthCheckResponse::SERVING)
      return absl::UnavailableError(address.ToString() + " is not serving");
  }
  return absl::OkStatus();
}

const std::string& Client::address() const { return fleet_->address(); }

std::vector<Client::Daemon> Client::daemons() const {
  const std::shared_ptr<Session> home = fleet_->Home({}).session;
  const Roster::Members members = fleet_->roster().members();
  std::vector<Daemon> all;
  for (const Roster::Member& member : *members) {
    all.push_back({member.endpoint.ToString(), member.status, member.session == home});
  }
  return all;
}

Client Client::Home(const CallOptions& options) const {
  return Client(Fleet::Of(fleet_->Home(options).session));
}

absl::StatusOr<v1::GetServerInfoResponse> Client::GetServerInfo(const CallOptions& options) const {
  return fleet_->Unary<v1::GetServerInfoResponse>(Needs::Home(), "GetServerInfo",
                                                  v1::GetServerInfoRequest(), options);
}

absl::Status Client::CheckSharedMemory(const CallOptions& options) const {
  return fleet_->Run(Needs::Home(), options, [&](const auto& session, Operation&) {
    return session->OpenLocal(options).status();
  });
}

std::optional<MemoryKind> Client::KindOf(std::span<const std::byte> bytes) const {
  const Roster::Members members = fleet_->roster().members();
  for (const Roster::Member& member : *members) {
    const auto local = member.session ? member.session->local() : nullptr;
    if (local && local->link->IsOpen() && local->link->Find(bytes)) return MemoryKind::kShared;
  }
  return std::nullopt;
}

absl::StatusOr<Buffer> Client::CreateBuffer(const ArraySpec& spec,
                                            const CallOptions& options) const {
  return CreateBuffer(spec, MemoryKind::kDevice, options);
}

absl::StatusOr<Buffer> Client::CreateBuffer(const ArraySpec& spec, MemoryKind kind,
                                            const CallOptions& options) const {
  Buffer buffer;
  GF_RETURN_IF_ERROR(fleet_->Run(Needs::Home(), options, [&](const auto& session, Operation&) {
    if (kind != MemoryKind::kShared) {
      GF_ASSIGN_OR_RETURN(BufferInfo info,
                          session->CreateBuffer(spec, kind, /*pending=*/false, options));
      buffer = Buffer(session, std::move(info));
      return absl::OkStatus();
    }
    GF_ASSIGN_OR_RETURN(const auto local, session->OpenLocal(options));
    absl::StatusOr<SharedRegion> made;
    GF_RETURN_IF_ERROR(local->link->Explain(session->WithRoom(kind, options, [&] {
      made = local->link->Create(spec, options);
      return made.status();
    })));
    const auto region = std::make_shared<SharedRegion>(*std::move(made));
    buffer = Buffer(session, region->info, region);
    return absl::OkStatus();
  }));
  return buffer;
}

absl::StatusOr<Buffer> Client::CreatePendingBuffer(const ArraySpec& spec,
                                                   const CallOptions& options) const {
  Buffer buffer;
  GF_RETURN_IF_ERROR(fleet_->Run(Needs::Home(), options, [&](const auto& session, Operation&) {
    GF_ASSIGN_OR_RETURN(const uint32_t revision, session->Revision(options));
    GF_ASSIGN_OR_RETURN(BufferInfo info, session->CreateBuffer(spec, MemoryKind::kDevice,
                                                               /*pending=*/revision > 0, options));
    buffer = Buffer(session, std::move(info));
    return absl::OkStatus();
  }));
  return buffer;
}

absl::StatusOr<BufferInfo> Client::GetBuffer(const std::string& id,
                                             const CallOptions& options) const {
  v1::GetBufferRequest request;
  request.set_buffer_id(id);
  GF_ASSIGN_OR_RETURN(const auto response, fleet_->Unary<v1::GetBufferResponse>(
                                               Needs::Reading(id), "GetBuffer", request, options));
  return FromProto(response.buffer());
}

absl::StatusOr<std::vector<BufferInfo>> Client::ListBuffers(const CallOptions& options) const {
  if (fleet_->roster().members()->size() > 1) fleet_->roster().Survey(options);
  std::vector<BufferInfo> buffers;
  std::set<std::string> listed;  // Two addresses may lead to one daemon.
  GF_RETURN_IF_ERROR(fleet_->Run(Needs::Home(), options, [&](const auto& session, Operation&) {
    listed = {session->instance_id()};
    return ListOn(*session, options, buffers);
  }));
  const Roster::Members members = fleet_->roster().members();
  for (const Roster::Member& member : *members) {
    if (!member.up() || !listed.insert(member.session->instance_id()).second) continue;
    const absl::Status status = ListOn(*member.session, options, buffers);
    if (!absl::IsUnavailable(status)) GF_RETURN_IF_ERROR(status);
  }
  return buffers;
}

absl::Status Client::RenewBuffer(const std::string& id, const CallOptions& options) const {
  v1::RenewBuffersRequest request;
  request.add_buffer_ids(id);
  GF_ASSIGN_OR_RETURN(const auto response,
                      fleet_->Unary<v1::RenewBuffersResponse>(Needs::Reading(id), "RenewBuffers",
                                                              request, options));
  // GetBuffer says why it is missing.
  return response.missing_buffer_ids().empty() ? absl::OkStatus() : GetBuffer(id, options).status();
}

absl::Status Client::FreeBuffer(const std::string& id, const CallOptions& options) const {
  return fleet_->Run(Needs::Reading(id).Once(), options, [&](const auto& session, Operation&) {
    if (const auto local = session->local()) local->link->Forget(id);
    return session->FreeBuffers({&id, 1}, options);
  });
}

}  // namespace gpuferry
