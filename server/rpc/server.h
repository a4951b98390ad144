#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"

#include "gpuferry/wire/address.h"
#include "server/engine/engine.h"
#include "server/rpc/admission.h"
#include "server/rpc/direct/direct_server.h"
#include "server/rpc/grpc/grpc_server.h"
#include "server/rpc/monitoring/metrics.h"
#include "server/rpc/shm/shm_server.h"

namespace gpuferry::server {

// Serves an engine through every carrier, with metrics. Destroying it cancels the open calls.
class Server {
 public:
  struct Options {
    std::vector<Address> listen;
    bool insecure = false;  // allows addresses beyond this machine that `security` leaves open
    uint32_t max_streams = 512;
    int max_connections = 8192;  // of each carrier, on each address
    Facilities::Options service;
    // More places for the local socket, besides the one next to each Unix address.
    std::vector<std::string> shared_sockets;
    Security::Options security;
    std::optional<Address> metrics_listen;
    std::optional<Address> health_listen;  // for probes that cannot do TLS
    bool expose_monitoring = false;        // like `insecure`, for those two alone
    bool metrics_identities = false;
    absl::Duration max_buffer_ttl = absl::Hours(24);
  };

  // Refuses, or warns of, addresses that are open to other machines.
  static absl::Status CheckExposure(const Options& options);
  // The engine must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(Engine& engine, const Options& options);
  ~Server();

  // As in the options, with each port 0 replaced by the one chosen.
  const std::vector<Address>& addresses() const { return addresses_; }
  const std::optional<Address>& health_address() const { return health_address_; }
  std::optional<Address> metrics_address() const;

  void ReloadCredentials() { security_->Reload(); }

  // Reports NOT_SERVING and refuses new calls. Open ones go on.
  void StartDraining();
  uint64_t open_calls() const { return admission_.open_calls(); }
  bool IsQuiet() const { return admission_.IsQuiet(); }

 private:
  Server(Engine& engine, std::unique_ptr<Security> security, std::unique_ptr<ShmServer> shm,
         const Options& options);
  absl::Status Listen(std::vector<Listener> listeners, int max_connections);

  std::vector<Address> addresses_;
  std::optional<Address> health_address_;
  std::unique_ptr<Security> security_;
  Admission admission_;
  CallLog log_;
  std::unique_ptr<ShmServer> shm_;
  const Facilities facilities_;
  GrpcServer grpc_{facilities_};
  std::unique_ptr<MetricsServer> metrics_;
  std::unique_ptr<Lobby> lobby_;
  std::optional<Acceptor> acceptor_;
  std::optional<DirectServer> direct_;
};

}  // namespace gpuferry::server
