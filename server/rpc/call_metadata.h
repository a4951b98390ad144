#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace gpuferry::server {

// What travels beside a call's messages. Each carrier implements it.
class CallMetadata {
 public:
  virtual ~CallMetadata() = default;

  // Empty if the call has none of that name.
  virtual std::string_view Header(const char* name) const = 0;
  virtual void AddTrailer(const char* name, const std::string& value) = 0;

  // The client's address, for the log.
  virtual std::string Peer() const = 0;
  // The first URI, common name or DNS name in the client's verified certificate; empty if it has
  // none of them. Nothing without a certificate.
  virtual std::optional<std::string> CertificateName() const = 0;
};

}  // namespace gpuferry::server
