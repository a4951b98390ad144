#include "server/rpc/grpc/grpc_server.h"

#include <chrono>
#include <map>

#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/security/server_credentials.h"

#include "gpuferry/wire/conversions.h"
#include "gpuferry/wire/transport.h"
#include "server/rpc/grpc/link_watch.h"

namespace gpuferry::server {
namespace {

// Each unary call has a thread. gRPC's own refusal beyond this many lacks kBusyTrailer, so there is
// room for the threads that poll, and for those that carry the daemon's refusals.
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

}  // namespace

absl::Status GrpcServer::Listen(std::vector<Address>& addresses,
                                const std::shared_ptr<grpc::ServerCredentials>& credentials,
                                int max_connections) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::ServerBuilder builder;
  SetTransportArguments(builder, max_connections);
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxUnaryThreads));
  // With the default of 2, a burst of calls keeps starting and ending threads.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 32);
  builder.RegisterService(&unary_);
  streams_.emplace(builder, daemon_);
  std::vector<int> ports(addresses.size());
  for (size_t i = 0; i < addresses.size(); ++i) {
    builder.AddListeningPort(addresses[i].ToUri(), credentials, &ports[i]);
  }

  server_ = builder.BuildAndStart();
  if (!server_) return absl::UnavailableError("cannot listen; is an address given twice?");
  for (size_t i = 0; i < addresses.size(); ++i) {
    if (!addresses[i].is_unix()) addresses[i].port = ports[i];
  }
  server_->GetHealthCheckService()->SetServingStatus(kServiceName, true);
  streams_->Start();
  return absl::OkStatus();
}

absl::Status GrpcServer::ListenForProbes(Address& address) {
  grpc::ServerBuilder builder;
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 16);
  builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, kMaxProbeConnections);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 60'000);
  builder.SetMaxReceiveMessageSize(4 * kKiB);
  builder.RegisterCallbackGenericService(&nothing_);
  int port = 0;
  builder.AddListeningPort(address.ToUri(), grpc::InsecureServerCredentials(), &port);
  probe_server_ = builder.BuildAndStart();
  if (!probe_server_) return absl::UnavailableError("cannot listen");
  address.port = port;
  probe_server_->GetHealthCheckService()->SetServingStatus(kServiceName, true);
  return absl::OkStatus();
}

GrpcServer::~GrpcServer() {
  if (probe_server_) probe_server_->Shutdown(std::chrono::system_clock::now());
  if (!server_) return;
  server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  streams_->Join();
}

void GrpcServer::ReportNotServing() {
  server_->GetHealthCheckService()->Shutdown();
  if (probe_server_) probe_server_->GetHealthCheckService()->Shutdown();
}

}  // namespace gpuferry::server
