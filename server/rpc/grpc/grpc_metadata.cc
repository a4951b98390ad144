#include "server/rpc/grpc/grpc_metadata.h"

#include <chrono>

#include "grpc/grpc_security_constants.h"

namespace gpuferry::server {

std::string_view GrpcMetadata::Header(const char* name) const {
  const auto found = context_.client_metadata().find(name);
  if (found == context_.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

void GrpcMetadata::AddTrailer(const char* name, const std::string& value) {
  context_.AddTrailingMetadata(name, value);
}

std::optional<std::string> GrpcMetadata::CertificateName() const {
  const auto peer = context_.auth_context();
  if (!peer || peer->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME).empty())
    return std::nullopt;
  for (const char* property :
       {GRPC_PEER_URI_PROPERTY_NAME, GRPC_X509_CN_PROPERTY_NAME, GRPC_PEER_DNS_PROPERTY_NAME}) {
    for (const grpc::string_ref& name : peer->FindPropertyValues(property)) {
      if (!name.empty()) return std::string(name.data(), name.size());
    }
  }
  return "";
}

absl::Status GrpcMetadata::WhyCancelled() const {
  return std::chrono::system_clock::now() >= context_.deadline()
             ? absl::DeadlineExceededError("the deadline passed")
             : absl::CancelledError("the call was cancelled");
}

}  // namespace gpuferry::server
