#include "server/rpc/server.h"

#include "absl/log/log.h"
#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "gpuferry/base/local_socket.h"
#include "gpuferry/base/status_macros.h"
#include "server/rpc/listen.h"

namespace gpuferry::server {
namespace {

absl::Status CheckServiceAddress(const Address& address, const Server::Options& options) {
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

absl::Status Server::CheckExposure(const Options& options) {
  for (const Address& address : options.listen)
    GF_RETURN_IF_ERROR(CheckServiceAddress(address, options));
  for (const auto* address : {&options.metrics_listen, &options.health_listen}) {
    if (!*address || (*address)->IsLocal() || options.insecure || options.expose_monitoring)
      continue;
    const bool metrics = address == &options.metrics_listen;
    const std::string complaint = absl::StrCat(
        metrics ? "--metrics-listen " : "--health-listen ", (*address)->ToString(),
        " can be reached from other machines, and has neither encryption nor authentication; use "
        "127.0.0.1, or pass --expose-monitoring if the network is trusted");
    if (metrics && options.metrics_identities)
      return absl::InvalidArgumentError("with --metrics-identities, " + complaint);
    LOG(WARNING) << complaint;  // A refusal would break command lines that are in use.
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Engine& engine, const Options& options) {
  GF_RETURN_IF_ERROR(CheckExposure(options));
  std::vector<std::string> sockets = options.shared_sockets;
  for (const Address& address : options.listen) {
    // A path with no room for the suffix still serves gRPC.
    if (const std::string path = address.path + kLocalSocketSuffix;
        address.is_unix() && SocketName::Of(path).ok()) {
      sockets.push_back(path);
    }
  }
  GF_ASSIGN_OR_RETURN(auto security, Security::Load(options.security, engine.accounts()));
  std::vector<Listener> listeners;
  for (const Address& address : options.listen) {
    GF_ASSIGN_OR_RETURN(Listener listener, Listener::Open(address));
    listeners.push_back(std::move(listener));
  }
  GF_ASSIGN_OR_RETURN(auto shm, ShmServer::Start(engine.buffers(), sockets));
  auto server = absl::WrapUnique(new Server(engine, std::move(security), std::move(shm), options));
  GF_RETURN_IF_ERROR(server->Listen(std::move(listeners), options.max_connections));
  if (options.metrics_listen) {
    GF_RETURN_IF_ERROR(Annotate(CheckCanListen(*options.metrics_listen), "--metrics-listen"));
    GF_ASSIGN_OR_RETURN(server->metrics_,
                        MetricsServer::Start(*options.metrics_listen,
                                             {engine, server->admission_, *server->security_,
                                              server->log_, options.metrics_identities}));
  }
  if (std::optional<Address>& address = server->health_address_) {
    GF_RETURN_IF_ERROR(Annotate(CheckCanListen(*address), "--health-listen"));
    GF_RETURN_IF_ERROR(Annotate(server->grpc_.ListenForProbes(*address), "--health-listen"));
  }
  return server;
}

Server::Server(Engine& engine, std::unique_ptr<Security> security, std::unique_ptr<ShmServer> shm,
               const Options& options)
    : health_address_(options.health_listen),
      security_(std::move(security)),
      admission_(engine, *security_, options.max_streams, options.max_buffer_ttl),
      shm_(std::move(shm)),
      facilities_{engine, admission_, log_, *shm_, options.service} {}

Server::~Server() {
  if (lobby_) lobby_->Close();
}

absl::Status Server::Listen(std::vector<Listener> listeners, int max_connections) {
  for (const Listener& listener : listeners) addresses_.push_back(listener.address());
  GF_RETURN_IF_ERROR(grpc_.Start(listeners.size(), security_->credentials(), max_connections));
  GF_ASSIGN_OR_RETURN(lobby_, Lobby::Start());
  direct_.emplace(facilities_, *security_, *lobby_, listeners.size(), max_connections);
  acceptor_.emplace(std::move(listeners), max_connections, *lobby_, [this](Arrival arrival) {
    DirectServer::Recognizes(arrival) ? direct_->Take(std::move(arrival))
                                      : grpc_.Take(std::move(arrival));
  });
  return absl::OkStatus();
}

std::optional<Address> Server::metrics_address() const {
  return metrics_ ? std::optional(metrics_->address()) : std::nullopt;
}

void Server::StartDraining() {
  admission_.Close();
  grpc_.ReportNotServing();
}

}  // namespace gpuferry::server
