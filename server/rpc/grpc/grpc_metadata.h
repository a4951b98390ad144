#pragma once

#include "absl/status/status.h"
#include "grpcpp/server_context.h"

#include "server/rpc/call_metadata.h"

namespace gpuferry::server {

class GrpcMetadata final : public CallMetadata {
 public:
  explicit GrpcMetadata(grpc::ServerContextBase& context) : context_(context) {}

  std::string_view Header(const char* name) const override;
  void AddTrailer(const char* name, const std::string& value) override;
  std::string Peer() const override { return context_.peer(); }
  std::optional<std::string> CertificateName() const override;

  // Why the call has ended, given that gRPC reports it as cancelled.
  absl::Status WhyCancelled() const;

 private:
  grpc::ServerContextBase& context_;
};

}  // namespace gpuferry::server
