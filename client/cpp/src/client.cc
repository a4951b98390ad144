// Connecting, and the life of buffers. ops/ has the rest of Client.

#include "gpuferry/client.h"

#include <set>

#include "absl/time/clock.h"

#include "client/cpp/src/routing/router.h"
#include "gpuferry/base/text.h"
#include "gpuferry/wire/client_health.pb.h"
#include "gpuferry/wire/conversions.h"

namespace gpuferry {
namespace {

absl::Status ListOn(DaemonConnection& daemon, const CallOptions& options,
                    std::vector<BufferInfo>& buffers) {
  daemon.keeper().AwaitFrees(options);
  v1::ListBuffersRequest request;
  request.set_page_size(1000);
  std::vector<BufferInfo> found;
  do {
    GF_ASSIGN_OR_RETURN(const auto page, daemon.carrier().Ask<v1::ListBuffersResponse>(
                                             {"ListBuffers"}, request, options));
    for (const v1::Buffer& buffer : page.buffers()) {
      GF_ASSIGN_OR_RETURN(found.emplace_back(), FromProto(buffer));
    }
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  buffers.insert(buffers.end(), found.begin(), found.end());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Client> Client::Connect(const ClientOptions& options) {
  GF_ASSIGN_OR_RETURN(auto membership, Membership::Connect(options));
  return Client(std::make_shared<Router>(std::move(membership)));
}

absl::Status Client::CheckHealth(const ClientOptions& options) {
  GF_ASSIGN_OR_RETURN(
      const auto addresses,
      Address::ParseList(options.address.empty() ? DefaultAddress() : options.address));
  GF_ASSIGN_OR_RETURN(const auto credentials,
                      Credentials::Load(options.security, /*with_token=*/false));
  for (const Address& address : addresses) {
    GF_RETURN_IF_ERROR(credentials->CheckFitFor(address));
    const auto carrier =
        Carrier::For({address}, credentials,
                     {.connections = 1, .transport = Transport::kGrpc, .busy_wait = false});
    const auto state = carrier->Ask<health::HealthCheckResponse>(
        {"/grpc.health.v1.Health/Check"}, health::HealthCheckRequest(),
        {.deadline = absl::Now() + options.connect_timeout});
    if (!state.ok()) return carrier->ExplainSilence(state.status(), options.connect_timeout);
    if (state->status() != health::HealthCheckResponse::SERVING)
      return absl::UnavailableError(address.ToString() + " is not serving");
  }
  return absl::OkStatus();
}

const std::string& Client::address() const { return router_->membership().options().address; }

std::vector<Client::Daemon> Client::daemons() const {
  const std::shared_ptr<DaemonConnection> home = router_->Home({}).daemon;
  const Membership::Members members = router_->membership().members();
  std::vector<Daemon> all;
  for (const Membership::Member& member : *members) {
    all.push_back({member.endpoint.ToString(), member.status, member.daemon == home});
  }
  return all;
}

Client Client::Home(const CallOptions& options) const {
  return Client(
      std::make_shared<Router>(std::make_unique<Membership>(router_->Home(options).daemon)));
}

std::vector<absl::StatusOr<Client>> Client::Each(const CallOptions& options) const {
  if (router_->membership().members()->size() == 1) return {*this};
  router_->membership().Survey(options);
  const Membership::Members members = router_->membership().members();
  std::vector<absl::StatusOr<Client>> all;
  std::set<std::string> seen;  // Two addresses may lead to one daemon.
  for (const Membership::Member& member : *members) {
    if (!member.up()) {
      all.emplace_back(member.status);
    } else if (seen.insert(member.daemon->instance_id()).second) {
      all.emplace_back(
          Client(std::make_shared<Router>(std::make_unique<Membership>(member.daemon))));
    }
  }
  return all;
}

absl::StatusOr<v1::GetServerInfoResponse> Client::GetServerInfo(const CallOptions& options) const {
  return router_->Ask<v1::GetServerInfoResponse>({.home = true}, "GetServerInfo",
                                                 v1::GetServerInfoRequest(), options);
}

absl::StatusOr<v1::GetServerInfoResponse> Client::GetServerInfoWithReadings(
    const CallOptions& options) const {
  v1::GetServerInfoRequest request;
  request.set_with_readings(true);
  return router_->Ask<v1::GetServerInfoResponse>({.home = true}, "GetServerInfo", request, options);
}

absl::StatusOr<v1::ListIdentitiesResponse> Client::ListIdentities(
    const CallOptions& options) const {
  return router_->Ask<v1::ListIdentitiesResponse>({.home = true}, "ListIdentities",
                                                  v1::ListIdentitiesRequest(), options);
}

absl::StatusOr<v1::EvictIdentityResponse> Client::EvictIdentity(const std::string& name,
                                                                const CallOptions& options) const {
  if (!IsUtf8(name)) return absl::InvalidArgumentError("the name " + Quote(name) + " is not UTF-8");
  v1::EvictIdentityRequest request;
  request.set_name(name);
  return router_->Ask<v1::EvictIdentityResponse>({.home = true, .once = true}, "EvictIdentity",
                                                 request, options);
}

absl::Status Client::CheckSharedMemory(const CallOptions& options) const {
  return router_->Run({.home = true}, options, [&](DaemonConnection& daemon, CallContext&) {
    return daemon.OpenShm(options).status();
  });
}

absl::Status Client::CheckDirect(const CallOptions& options) const {
  return router_->Run({.home = true}, options, [](DaemonConnection& daemon, CallContext& context) {
    return daemon.carrier().CheckDirect(context);
  });
}

std::optional<MemoryKind> Client::KindOf(std::span<const std::byte> bytes) const {
  const Membership::Members members = router_->membership().members();
  for (const Membership::Member& member : *members) {
    const auto shm = member.daemon ? member.daemon->shm() : nullptr;
    if (shm && shm->IsOpen() && shm->Find(bytes)) return MemoryKind::kShared;
  }
  return std::nullopt;
}

absl::StatusOr<Buffer> Client::CreateBuffer(const ArraySpec& spec,
                                            const CallOptions& options) const {
  return CreateBuffer(spec, MemoryKind::kDevice, options);
}

absl::StatusOr<Buffer> Client::CreateBuffer(const ArraySpec& spec, MemoryKind kind,
                                            const CallOptions& options) const {
  return router_->Run({.home = true}, options, [&](DaemonConnection& daemon, CallContext&) {
    return daemon.CreateBuffer(spec, kind, /*pending=*/false, options);
  });
}

absl::StatusOr<Buffer> Client::CreatePendingBuffer(const ArraySpec& spec,
                                                   const CallOptions& options) const {
  return router_->Run({.home = true}, options, [&](DaemonConnection& daemon, CallContext&) {
    return daemon.CreateResult(spec, options);
  });
}

absl::StatusOr<BufferInfo> Client::GetBuffer(const std::string& id,
                                             const CallOptions& options) const {
  v1::GetBufferRequest request;
  request.set_buffer_id(id);
  GF_ASSIGN_OR_RETURN(
      const auto response,
      router_->Ask<v1::GetBufferResponse>({.buffer_ids = {id}}, "GetBuffer", request, options));
  return FromProto(response.buffer());
}

absl::StatusOr<std::vector<BufferInfo>> Client::ListBuffers(const CallOptions& options) const {
  if (router_->membership().members()->size() > 1) router_->membership().Survey(options);
  std::vector<BufferInfo> buffers;
  std::set<std::string> listed;  // Two addresses may lead to one daemon.
  GF_RETURN_IF_ERROR(
      router_->Run({.home = true}, options, [&](DaemonConnection& daemon, CallContext&) {
        listed = {daemon.instance_id()};
        return ListOn(daemon, options, buffers);
      }));
  const Membership::Members members = router_->membership().members();
  for (const Membership::Member& member : *members) {
    if (!member.up() || !listed.insert(member.daemon->instance_id()).second) continue;
    const absl::Status status = ListOn(*member.daemon, options, buffers);
    if (!absl::IsUnavailable(status)) GF_RETURN_IF_ERROR(status);
  }
  return buffers;
}

absl::Status Client::RenewBuffer(const std::string& id, const CallOptions& options) const {
  v1::RenewBuffersRequest request;
  request.add_buffer_ids(id);
  GF_ASSIGN_OR_RETURN(const auto response,
                      router_->Ask<v1::RenewBuffersResponse>({.buffer_ids = {id}}, "RenewBuffers",
                                                             request, options));
  // GetBuffer says why it is missing.
  return response.missing_buffer_ids().empty() ? absl::OkStatus() : GetBuffer(id, options).status();
}

absl::Status Client::FreeBuffer(const std::string& id, const CallOptions& options) const {
  return router_->Run({.buffer_ids = {id}, .once = true}, options,
                      [&](DaemonConnection& daemon, CallContext&) {
                        if (const auto shm = daemon.shm()) shm->Forget(id);
                        return daemon.FreeBuffers({&id, 1}, options);
                      });
}

}  // namespace gpuferry
