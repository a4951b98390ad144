#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "gpuferry/base/unique_fd.h"
#include "gpuferry/wire/address.h"

namespace gpuferry::server {

// The non-blocking sockets that listen on one address.
class Listener {
 public:
  // Refuses the Unix socket of a live daemon, and replaces a stale one.
  static absl::StatusOr<Listener> Open(const Address& address);

  Listener(Listener&&) = default;
  Listener& operator=(Listener&&) = delete;
  ~Listener();

  // With a port of 0 replaced by the one chosen.
  const Address& address() const { return address_; }
  const std::vector<UniqueFd>& sockets() const { return sockets_; }

 private:
  explicit Listener(Address address) : address_(std::move(address)) {}
  absl::Status OpenUnix();
  absl::Status OpenTcp();

  Address address_;
  std::vector<UniqueFd> sockets_;
};

// Fails unless a Unix socket could be made in the folder of `path`.
absl::Status CheckSocketFolder(const std::string& path);

// Says why something else could not listen there, and removes a stale Unix socket.
inline absl::Status CheckCanListen(const Address& address) {
  return Listener::Open(address).status();
}

// The other end of a connection, as gRPC writes it. Empty for anything but an IP socket.
std::string PeerOf(int fd);

}  // namespace gpuferry::server
