#pragma once

#include <string>
#include <vector>

#include "client/cpp/src/proxy.h"
#include "gpuferry/options.h"
#include "gpuferry/wire/address.h"

namespace gpuferry {

// Where one daemon listens.
struct Endpoint {
  // For messages, and to tell endpoints apart.
  std::string ToString() const { return address.ToString() + (ip.empty() ? "" : " at " + ip); }
  // Empty if it is reached directly.
  std::string proxy() const { return ip.empty() ? ProxyFor(address) : ""; }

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
