#include "server/rpc/grpc/grpc_server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <chrono>
#include <map>
#include <optional>

#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_builder.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/conversions.h"
#include "gpuferry/wire/transport.h"
#include "server/rpc/grpc/link_watch.h"
#include "server/rpc/grpc/stream_server.h"
#include "server/rpc/grpc/unary_service.h"
#include "server/rpc/stall_clock.h"

namespace gpuferry::server {
namespace {

// Each unary call has a thread. gRPC's own refusal beyond this many lacks kBusyTrailer, so there is
// room for the threads that poll, and for those that carry the daemon's refusals.
constexpr int kMaxUnaryThreads = 4 * Admission::kMaxUnaryCalls;
// One careless client must not get them all.
constexpr int kMaxCallsPerConnection = 256;
constexpr int kMaxProbeConnections = 256;
// The stripes of one client.
constexpr int kMaxWideConnections = 8;
constexpr int kNarrowWindowBytes = 2 * kMiB;
// Time for replies that are already written to reach their clients.
constexpr std::chrono::milliseconds kShutdownGrace(500);

void SetTransportArguments(grpc::ServerBuilder& builder, int max_connections, int window_bytes) {
  constexpr int kNoLimit = 1 << 30;
  std::map<std::string, int> arguments = {
      {GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, max_connections},
      {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, window_bytes},
      // Peers that never speak or have vanished must not use the connections up.
      {GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, absl::ToInt64Milliseconds(kHandshakeTimeout)},
      {GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1},
      // On a slow link a ping queues behind a download. LinkWatch finds the frozen clients.
      {"grpc.http2.ping_timeout_ms", absl::ToInt64Milliseconds(StallClock::kLongestMessage)},
      {GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection},
      // These would refuse calls of a client that keeps to the limit above.
      {"grpc.http.overload_protection", 0},
      {GRPC_ARG_SERVER_MAX_PENDING_REQUESTS, kNoLimit},
      {GRPC_ARG_SERVER_MAX_PENDING_REQUESTS_HARD_LIMIT, kNoLimit}};
  for (const auto& [name, value] : TransportArguments()) arguments.try_emplace(name, value);
  for (const auto& [name, value] : arguments) builder.AddChannelArgument(name, value);
}

// gRPC cannot abandon a socket write, even for a cancelled call, so the kernel has to fail one that
// its peer never takes. gRPC arranges this only for the sockets that it accepts itself.
void LimitStuckWrites(int fd) {
  const auto timeout = static_cast<int>(absl::ToInt64Milliseconds(LinkWatch::kFrozenAfter));
  setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &timeout, sizeof(timeout));
}

ino_t InodeOf(int fd) {
  struct stat file{};
  return fstat(fd, &file) == 0 ? file.st_ino : 0;
}

}  // namespace

class GrpcServer::Instance {
 public:
  explicit Instance(const Facilities& daemon) : daemon_(daemon), unary_(daemon) {}

  absl::Status Start(size_t listeners, const std::shared_ptr<grpc::ServerCredentials>& credentials,
                     int max_connections, int window_bytes) {
    grpc::ServerBuilder builder;
    SetTransportArguments(builder, max_connections, window_bytes);
    builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxUnaryThreads));
    // With the default of 2, a burst of calls keeps starting and ending threads.
    builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 32);
    builder.RegisterService(&unary_);
    streams_.emplace(builder, daemon_);
    for (size_t i = 0; i < listeners; ++i) {
      doors_.push_back(builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials));
    }
    server_ = builder.BuildAndStart();
    if (!server_) return absl::InternalError("gRPC's server did not start");
    server_->GetHealthCheckService()->SetServingStatus(kServiceName, true);
    streams_->Start();
    return absl::OkStatus();
  }

  void Take(Arrival& arrival) {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
    connection.listener_fd = arrival.listening;
    connection.fd = arrival.fd.Release();
    doors_[arrival.listener]->HandleNewConnection(&connection);
  }

  void ReportNotServing() { server_->GetHealthCheckService()->Shutdown(); }

  void Stop(std::chrono::system_clock::time_point deadline) {
    if (!server_) return;
    server_->Shutdown(deadline);
    streams_->Join();
  }

 private:
  const Facilities& daemon_;
  UnaryService unary_;
  std::optional<StreamServer> streams_;
  std::vector<std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor>> doors_;
  std::unique_ptr<grpc::Server> server_;
};

GrpcServer::GrpcServer(const Facilities& daemon)
    : narrow_(std::make_unique<Instance>(daemon)), wide_(std::make_unique<Instance>(daemon)) {}

absl::Status GrpcServer::Start(size_t listeners,
                               const std::shared_ptr<grpc::ServerCredentials>& credentials,
                               int max_connections) {
  grpc::EnableDefaultHealthCheckService(true);
  const int wide_places = std::min(kMaxWideConnections, max_connections / 2);
  wide_places_ = wide_places;
  GF_RETURN_IF_ERROR(
      narrow_->Start(listeners, credentials, max_connections - wide_places, kNarrowWindowBytes));
  return wide_->Start(listeners, credentials, max_connections, kWideWindowBytes);
}

void GrpcServer::Take(Arrival arrival) {
  LimitStuckWrites(arrival.fd.get());
  // gRPC does not say when it closes a connection, and its descriptor may be another's by now.
  std::erase_if(wide_sockets_, [](const auto& one) { return InodeOf(one.first) != one.second; });
  if (wide_sockets_.size() >= wide_places_) return narrow_->Take(arrival);
  wide_sockets_.emplace_back(arrival.fd.get(), InodeOf(arrival.fd.get()));
  wide_->Take(arrival);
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
  const auto now = std::chrono::system_clock::now();
  if (probe_server_) probe_server_->Shutdown(now);
  for (Instance* instance : {wide_.get(), narrow_.get()}) instance->Stop(now + kShutdownGrace);
}

void GrpcServer::ReportNotServing() {
  for (Instance* instance : {wide_.get(), narrow_.get()}) instance->ReportNotServing();
  if (probe_server_) probe_server_->GetHealthCheckService()->Shutdown();
}

}  // namespace gpuferry::server
