#include "server/rpc/server.h"

#include <chrono>
#include <mutex>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/security/server_credentials.h"

#include "gpuferry/local_socket.h"
#include "gpuferry/status_macros.h"
#include "server/rpc/health.pb.h"
#include "server/rpc/listen.h"

namespace gpuferry::server {
namespace {

// Each unary call has a thread. gRPC answers RESOURCE_EXHAUSTED beyond this many.
constexpr int kMaxUnaryThreads = 1024;
// Reflection streams take such threads too, and one careless client must not get them all.
constexpr int kMaxCallsPerConnection = 256;
// Time for replies that are already written to reach their clients.
constexpr std::chrono::milliseconds kShutdownGrace(500);

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Engine& engine, const Options& options) {
  std::vector<std::string> sockets = options.shared_sockets;
  for (const Address& address : options.listen) {
    // A path with no room for the suffix still serves gRPC.
    if (const std::string path = address.path + kLocalSocketSuffix;
        address.is_unix() && SocketName::Of(path).ok()) {
      sockets.push_back(path);
    }
    if (!address.IsLocal() && !options.insecure) {
      return absl::InvalidArgumentError(absl::StrCat(
          address.ToString(),
          " can be reached from other machines, and anyone who reaches it can use the GPU and "
          "read every buffer; pass --insecure if the network is trusted"));
    }
    GF_RETURN_IF_ERROR(CheckCanListen(address));
  }
  GF_ASSIGN_OR_RETURN(auto local, LocalServer::Start(engine.buffers(), sockets));
  auto server = absl::WrapUnique(new Server(engine, std::move(local), options));
  GF_RETURN_IF_ERROR(server->Listen(options));
  return server;
}

Server::Server(Engine& engine, std::unique_ptr<LocalServer> local, const Options& options)
    : addresses_(options.listen),
      gate_(engine.device(), options.max_streams),
      local_(std::move(local)),
      service_(engine, gate_, *local_, options.service) {}

absl::Status Server::Listen(const Options& options) {
  static std::once_flag plugins;
  std::call_once(plugins, [] {
    grpc::EnableDefaultHealthCheckService(true);
    google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });

  grpc::ServerBuilder builder;
  for (const auto& [name, value] : TransportArguments()) builder.AddChannelArgument(name, value);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection);
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxUnaryThreads));
  // With the default of 2, a burst of calls keeps starting and ending threads.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 32);
  builder.RegisterService(&service_);
  streams_.emplace(builder, gate_, service_.StreamRoutes(), options.service.stall_timeout);
  std::vector<int> ports(addresses_.size());
  for (size_t i = 0; i < addresses_.size(); ++i) {
    builder.AddListeningPort(addresses_[i].ToUri(), grpc::InsecureServerCredentials(), &ports[i]);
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

Server::~Server() {
  if (!server_) return;
  server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  streams_->Join();
}

void Server::StartDraining() {
  gate_.Close();
  server_->GetHealthCheckService()->Shutdown();
}

}  // namespace gpuferry::server
