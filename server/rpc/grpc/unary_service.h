#pragma once

#include "grpcpp/impl/service_type.h"

#include "server/rpc/call_info.h"

namespace gpuferry::server {

// Offers the table's unary methods to gRPC's synchronous server.
class UnaryService final : public grpc::Service {
 public:
  explicit UnaryService(const Facilities& daemon);
};

}  // namespace gpuferry::server
