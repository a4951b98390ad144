#include "server/rpc/server.h"

#include <chrono>
#include <map>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/security/server_credentials.h"

#include "gpuferry/base/local_socket.h"
#include "gpuferry/base/status_macros.h"
#include "server/rpc/grpc/link_watch.h"
#include "server/rpc/listen.h"

namespace gpuferry::server {
namespace {

// Each unary call has a thread. gRPC's own refusal beyond this many lacks kBusyTrailer, so there is
// room for the threads that poll, and for those that carry the admission's refusals.
constexpr int kMaxUnaryThreads = 4 * Admission::kMaxUnaryCalls;
// One careless client must not get them all.
constexpr int kMaxCallsPerConnection = 256;
constexpr int kMaxProbeConnections = 256;
// Time for replies that are already written to reach their clients.
constexpr std::chrono::milliseconds kShutdownGrace(500);

void SetTransportArguments(grpc::ServerBuilder& builder, int max_connections) {
  constexpr int kNoLimit = 1 << 30;
  std::map<std::string, int> arguments = {
      {GRPC_ARG_ALLOW_REUSEPORT, 0},
      {GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, max_connections},
      // Peers that never speak or have vanished must not use the connections up.
      {GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 20'000},
      {GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1},
      // On a slow link a ping queues behind a download. LinkWatch finds the frozen clients.
      {"grpc.http2.ping_timeout_ms", absl::ToInt64Milliseconds(LinkWatch::kLongest)},
      {GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection},
      // These would refuse calls of a client that keeps to the limit above.
      {"grpc.http.overload_protection", 0},
      {GRPC_ARG_SERVER_MAX_PENDING_REQUESTS, kNoLimit},
      {GRPC_ARG_SERVER_MAX_PENDING_REQUESTS_HARD_LIMIT, kNoLimit}};
  for (const auto& [name, value] : TransportArguments()) arguments.try_emplace(name, value);
  for (const auto& [name, value] : arguments) builder.AddChannelArgument(name, value);
}

absl::Status CheckExposure(const Address& address, const Server::Options& options) {
  const Security::Options& security = options.security;
  if (address.IsLocal() || options.insecure || (security.encrypts() && security.authenticates())) {
    return absl::OkStatus();
  }
  std::vector<const char*> lacking;
  if (!security.encrypts()) lacking.push_back("encryption (--tls-cert and --tls-key)");
  if (!security.authenticates())
    lacking.push_back("authentication (--token-file or --tls-client-ca)");
  return absl::InvalidArgumentError(absl::StrCat(
      address.ToString(), " can be reached from other machines, so it needs ",
      absl::StrJoin(lacking, " and "), "; or pass --insecure if the network is trusted"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Engine& engine, const Options& options) {
  std::vector<std::string> sockets = options.shared_sockets;
  for (const Address& address : options.listen) {
    // A path with no room for the suffix still serves gRPC.
    if (const std::string path = address.path + kLocalSocketSuffix;
        address.is_unix() && SocketName::Of(path).ok()) {
      sockets.push_back(path);
    }
    GF_RETURN_IF_ERROR(CheckExposure(address, options));
    GF_RETURN_IF_ERROR(CheckCanListen(address));
  }
  GF_ASSIGN_OR_RETURN(auto security, Security::Load(options.security));
  GF_ASSIGN_OR_RETURN(auto local, ShmServer::Start(engine.buffers(), sockets));
  auto server =
      absl::WrapUnique(new Server(engine, std::move(security), std::move(local), options));
  GF_RETURN_IF_ERROR(server->Listen(engine, options));
  if (options.metrics_listen) {
    GF_RETURN_IF_ERROR(Annotate(CheckCanListen(*options.metrics_listen), "--metrics-listen"));
    GF_ASSIGN_OR_RETURN(server->metrics_, MetricsServer::Start(*options.metrics_listen,
                                                               {engine, server->admission_,
                                                                *server->security_, server->log_}));
  }
  if (options.health_listen)
    GF_RETURN_IF_ERROR(Annotate(server->ListenForProbes(), "--health-listen"));
  return server;
}

Server::Server(Engine& engine, std::unique_ptr<Security> security,
               std::unique_ptr<ShmServer> local, const Options& options)
    : addresses_(options.listen),
      health_address_(options.health_listen),
      security_(std::move(security)),
      admission_(engine, *security_, options.max_streams),
      local_(std::move(local)),
      service_(engine, admission_, log_, *local_, options.service) {}

absl::Status Server::Listen(Engine& engine, const Options& options) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::ServerBuilder builder;
  SetTransportArguments(builder, options.max_connections);
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxUnaryThreads));
  // With the default of 2, a burst of calls keeps starting and ending threads.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 32);
  builder.RegisterService(&service_);
  streams_.emplace(builder, engine, admission_, log_, Service::StreamRoutes(),
                   options.service.stall_timeout);
  std::vector<int> ports(addresses_.size());
  for (size_t i = 0; i < addresses_.size(); ++i) {
    builder.AddListeningPort(addresses_[i].ToUri(), security_->credentials(), &ports[i]);
  }

  server_ = builder.BuildAndStart();
  if (!server_) return absl::UnavailableError("cannot listen; is an address given twice?");
  for (size_t i = 0; i < addresses_.size(); ++i) {
    if (!addresses_[i].is_unix()) addresses_[i].port = ports[i];
  }
  server_->GetHealthCheckService()->SetServingStatus(v1::GpuFerry::service_full_name(), true);
  streams_->Start();
  return absl::OkStatus();
}

absl::Status Server::ListenForProbes() {
  GF_RETURN_IF_ERROR(CheckCanListen(*health_address_));
  grpc::ServerBuilder builder;
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 16);
  builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, kMaxProbeConnections);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 60'000);
  builder.SetMaxReceiveMessageSize(4 * kKiB);
  builder.RegisterCallbackGenericService(&nothing_);
  int port = 0;
  builder.AddListeningPort(health_address_->ToUri(), grpc::InsecureServerCredentials(), &port);
  probe_server_ = builder.BuildAndStart();
  if (!probe_server_) return absl::UnavailableError("cannot listen");
  health_address_->port = port;
  probe_server_->GetHealthCheckService()->SetServingStatus(v1::GpuFerry::service_full_name(), true);
  return absl::OkStatus();
}

std::optional<Address> Server::metrics_address() const {
  return metrics_ ? std::optional(metrics_->address()) : std::nullopt;
}

Server::~Server() {
  if (probe_server_) probe_server_->Shutdown(std::chrono::system_clock::now());
  if (!server_) return;
  server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  streams_->Join();
}

void Server::StartDraining() {
  admission_.Close();
  server_->GetHealthCheckService()->Shutdown();
  if (probe_server_) probe_server_->GetHealthCheckService()->Shutdown();
}

}  // namespace gpuferry::server
