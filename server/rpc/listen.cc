#include "server/rpc/listen.h"

#include <netdb.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <filesystem>
#include <memory>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/local_socket.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "gpuferry/base/unique_fd.h"

namespace gpuferry::server {
namespace {

absl::Status InUse() {
  return absl::AlreadyExistsError(
      "it is in use; stop what listens there or choose another address");
}

absl::Status CheckUnix(const std::string& path) {
  if (struct stat file{}; lstat(path.c_str(), &file) == 0) {
    if (!S_ISSOCK(file.st_mode))
      return absl::AlreadyExistsError("a file that is no socket is there");
    GF_ASSIGN_OR_RETURN(const SocketName name,
                        SocketName::Of(path.starts_with('@') ? "./" + path : path));
    const UniqueFd probe(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (connect(probe.get(), name.get(), name.size) == 0 || errno != ECONNREFUSED) {
      return InUse();
    }
  }
  const std::filesystem::path folder = std::filesystem::path(path).parent_path() / ".";
  if (access(folder.c_str(), W_OK) != 0) return absl::ErrnoToStatus(errno, "its folder");
  return absl::OkStatus();
}

absl::Status CheckTcp(const Address& address) {
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error =
          getaddrinfo(address.host.c_str(), absl::StrCat(address.port).c_str(), &hints, &first)) {
    return absl::InvalidArgumentError(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  // A name may have several addresses. One that works is enough, but none may be taken.
  absl::Status failure;
  bool bound = false;
  for (const addrinfo* next = first; next != nullptr; next = next->ai_next) {
    const UniqueFd probe(socket(next->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int on = 1;
    setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    if (bind(probe.get(), next->ai_addr, next->ai_addrlen) == 0) {
      bound = true;
    } else if (errno == EADDRINUSE) {
      return InUse();
    } else {
      failure = absl::ErrnoToStatus(errno, "bind");
    }
  }
  return bound ? absl::OkStatus() : failure;
}

}  // namespace

absl::Status CheckCanListen(const Address& address) {
  return Annotate(address.is_unix() ? CheckUnix(address.path) : CheckTcp(address),
                  absl::StrCat("cannot listen on ", address.ToString()));
}

}  // namespace gpuferry::server
