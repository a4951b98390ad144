#pragma once

#include <sys/types.h>

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "grpcpp/generic/callback_generic_service.h"
#include "grpcpp/server.h"

#include "gpuferry/wire/address.h"
#include "server/rpc/acceptor.h"
#include "server/rpc/call_info.h"

namespace gpuferry::server {

// Carries the method table over gRPC, with reflection and health.
class GrpcServer {
 public:
  explicit GrpcServer(const Facilities& daemon);
  // Cancels the calls that are still open.
  ~GrpcServer();

  // `max_connections` is for each listener.
  absl::Status Start(size_t listeners, const std::shared_ptr<grpc::ServerCredentials>& credentials,
                     int max_connections);
  // For one thread. It does not block.
  void Take(Arrival arrival);
  // Serves only health, without TLS. It replaces a port of 0 with the one chosen.
  absl::Status ListenForProbes(Address& address);

  void ReportNotServing();

 private:
  class Instance;

  // A wide window fills a long link, but what waiting streams send ahead lies in memory, and a
  // crowd of them slows every call. So only a few connections get one. gRPC sets it for a whole
  // server, hence there are two.
  std::unique_ptr<Instance> narrow_;
  std::unique_ptr<Instance> wide_;
  size_t wide_places_ = 0;
  std::vector<std::pair<int, ino_t>> wide_sockets_;

  grpc::CallbackGenericService nothing_;  // gRPC wants a service besides health.
  std::unique_ptr<grpc::Server> probe_server_;
};

}  // namespace gpuferry::server
