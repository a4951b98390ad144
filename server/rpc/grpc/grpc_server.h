#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "grpcpp/generic/callback_generic_service.h"
#include "grpcpp/server.h"

#include "gpuferry/wire/address.h"
#include "server/rpc/grpc/stream_server.h"
#include "server/rpc/grpc/unary_service.h"

namespace gpuferry::server {

// Carries the method table over gRPC, with reflection and health.
class GrpcServer {
 public:
  explicit GrpcServer(const Facilities& daemon) : daemon_(daemon), unary_(daemon) {}
  // Cancels the calls that are still open.
  ~GrpcServer();

  // Each replaces a port of 0 with the one chosen. `max_connections` is for each address.
  absl::Status Listen(std::vector<Address>& addresses,
                      const std::shared_ptr<grpc::ServerCredentials>& credentials,
                      int max_connections);
  // Serves only health, without TLS.
  absl::Status ListenForProbes(Address& address);

  void ReportNotServing();

 private:
  const Facilities& daemon_;
  UnaryService unary_;
  std::optional<StreamServer> streams_;
  std::unique_ptr<grpc::Server> server_;
  grpc::CallbackGenericService nothing_;  // gRPC wants a service besides health.
  std::unique_ptr<grpc::Server> probe_server_;
};

}  // namespace gpuferry::server
