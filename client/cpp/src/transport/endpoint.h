#pragma once

#include <string>
#include <vector>

#include "gpuferry/options.h"
#include "gpuferry/wire/address.h"

namespace gpuferry {

// Where one daemon listens, and the way there.
struct Endpoint {
  // For messages, and to tell endpoints apart.
  std::string ToString() const { return address.ToString() + (ip.empty() ? "" : " at " + ip); }
  // The HTTP proxy that the environment names for it, without its password, or else empty.
  std::string proxy() const;

  Address address;
  // What the host name stands for. Without it, two connections could reach different daemons.
  std::string ip;
  bool has_peers = false;
};

// True if it has a host name other than "localhost".
bool NeedsResolving(const Address& address);

// An endpoint for each IP address. There are none if the name does not resolve in time, and
// one without an IP address if that is left to a proxy.
std::vector<Endpoint> Resolve(const Address& address, const CallOptions& options);

}  // namespace gpuferry
