#pragma once

// Messages on the Unix socket that carries shared memory. docs/shared-memory.md has the exchange.

#include <sys/socket.h>
#include <sys/un.h>

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

#include "gpuferry/base/unique_fd.h"

namespace gpuferry {

// Appended to the path of a gRPC Unix socket.
inline constexpr char kLocalSocketSuffix[] = ".shm";

// A path, or "@" and a name in the abstract namespace.
struct SocketName {
  static absl::StatusOr<SocketName> Of(std::string_view name);
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address;
  socklen_t size;
};

// For SocketName, so that a path that starts with "@" stays a path.
inline std::string AsFileName(const std::string& path) {
  return path.starts_with('@') ? "./" + path : path;
}

struct LocalMessage {
  std::string text;
  UniqueFd fd;
};

// Neither function waits. Sending fails if the peer is not reading.
absl::Status SendLocal(int socket, std::string_view text, int fd = -1);
// A descriptor is accepted only `with_fd`; the kernel closes any other.
absl::StatusOr<LocalMessage> ReceiveLocal(int socket, bool with_fd);

}  // namespace gpuferry
