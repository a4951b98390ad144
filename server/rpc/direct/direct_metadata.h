#pragma once

#include "gpuferry/wire/direct/frame.h"
#include "gpuferry/wire/direct/socket.h"
#include "server/rpc/call_metadata.h"
#include "server/rpc/listen.h"

namespace gpuferry::server {

// Of a call or a greeting on `socket`.
class DirectMetadata final : public CallMetadata {
 public:
  DirectMetadata(const Socket& socket, Metadata headers)
      : socket_(socket), headers_(std::move(headers)) {}

  std::string_view Header(const char* name) const override {
    const auto found = headers_.find(name);
    return found == headers_.end() ? std::string_view() : found->second;
  }
  void AddTrailer(const char* name, const std::string& value) override { trailers_[name] = value; }
  std::string Peer() const override { return "direct:" + PeerOf(socket_.fd()); }
  std::optional<std::string> CertificateName() const override {
    const X509* certificate = socket_.peer_certificate();
    return certificate == nullptr ? std::nullopt : std::optional(NameIn(certificate));
  }

  const Metadata& trailers() const { return trailers_; }

 private:
  const Socket& socket_;
  const Metadata headers_;
  Metadata trailers_;
};

}  // namespace gpuferry::server
