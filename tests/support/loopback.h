#pragma once

// Plain TCP sockets on 127.0.0.1.

#include <arpa/inet.h>
#include <sys/socket.h>

#include <cerrno>
#include <system_error>

#include "gpuferry/base/unique_fd.h"

namespace gpuferry {

inline sockaddr_in Loopback(int port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

inline UniqueFd Dial(int port) {
  UniqueFd fd(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in name = Loopback(port);
  if (connect(fd.get(), reinterpret_cast<sockaddr*>(&name), sizeof(name)) != 0)
    throw std::system_error(errno, std::generic_category(), "connect");
  return fd;
}

// On a free port.
struct Listener {
  Listener() {
    sockaddr_in name = Loopback(0);
    auto* address = reinterpret_cast<sockaddr*>(&name);
    socklen_t size = sizeof(name);
    if (bind(fd.get(), address, size) != 0 || listen(fd.get(), SOMAXCONN) != 0 ||
        getsockname(fd.get(), address, &size) != 0)
      throw std::system_error(errno, std::generic_category(), "listen");
    port = ntohs(name.sin_port);
  }
  UniqueFd Accept() const { return UniqueFd(accept(fd.get(), nullptr, nullptr)); }

  UniqueFd fd{socket(AF_INET, SOCK_STREAM, 0)};
  int port = 0;
};

}  // namespace gpuferry
