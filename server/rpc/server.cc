#include "server/rpc/server.h"

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "gpuferry/base/local_socket.h"
#include "gpuferry/base/status_macros.h"
#include "server/rpc/listen.h"

namespace gpuferry::server {
namespace {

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
  GF_ASSIGN_OR_RETURN(auto shm, ShmServer::Start(engine.buffers(), sockets));
  auto server = absl::WrapUnique(new Server(engine, std::move(security), std::move(shm), options));
  GF_RETURN_IF_ERROR(server->grpc_.Listen(server->addresses_, server->security_->credentials(),
                                          options.max_connections));
  if (options.metrics_listen) {
    GF_RETURN_IF_ERROR(Annotate(CheckCanListen(*options.metrics_listen), "--metrics-listen"));
    GF_ASSIGN_OR_RETURN(server->metrics_, MetricsServer::Start(*options.metrics_listen,
                                                               {engine, server->admission_,
                                                                *server->security_, server->log_}));
  }
  if (std::optional<Address>& address = server->health_address_) {
    GF_RETURN_IF_ERROR(Annotate(CheckCanListen(*address), "--health-listen"));
    GF_RETURN_IF_ERROR(Annotate(server->grpc_.ListenForProbes(*address), "--health-listen"));
  }
  return server;
}

Server::Server(Engine& engine, std::unique_ptr<Security> security, std::unique_ptr<ShmServer> shm,
               const Options& options)
    : addresses_(options.listen),
      health_address_(options.health_listen),
      security_(std::move(security)),
      admission_(engine, *security_, options.max_streams),
      shm_(std::move(shm)),
      facilities_{engine, admission_, log_, *shm_, options.service} {}

std::optional<Address> Server::metrics_address() const {
  return metrics_ ? std::optional(metrics_->address()) : std::nullopt;
}

void Server::StartDraining() {
  admission_.Close();
  grpc_.ReportNotServing();
}

}  // namespace gpuferry::server
