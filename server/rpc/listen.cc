#include "server/rpc/listen.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <filesystem>
#include <memory>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

#include "gpuferry/base/local_socket.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::server {
namespace {

constexpr int kBacklog = 65535;  // The kernel lowers it to its own limit.

absl::Status InUse() {
  return absl::AlreadyExistsError(
      "it is in use; stop what listens there or choose another address");
}

UniqueFd StreamSocket(int family) {
  return UniqueFd(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

void SetOption(const UniqueFd& fd, int level, int name, int value) {
  setsockopt(fd.get(), level, name, &value, sizeof(value));
}

// IPv6 has its port in the same place.
in_port_t& PortOf(sockaddr* name) { return reinterpret_cast<sockaddr_in*>(name)->sin_port; }

}  // namespace

absl::Status CheckSocketFolder(const std::string& path) {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path() / ".";
  if (access(folder.c_str(), W_OK) != 0) return absl::ErrnoToStatus(errno, "its folder");
  return absl::OkStatus();
}

absl::StatusOr<Listener> Listener::Open(const Address& address) {
  Listener listener(address);
  GF_RETURN_IF_ERROR(Annotate(address.is_unix() ? listener.OpenUnix() : listener.OpenTcp(),
                              absl::StrCat("cannot listen on ", address.ToString())));
  return listener;
}

Listener::~Listener() {
  if (address_.is_unix() && !sockets_.empty()) unlink(address_.path.c_str());
}

absl::Status Listener::OpenUnix() {
  const std::string& path = address_.path;
  GF_ASSIGN_OR_RETURN(const SocketName name, SocketName::Of(AsFileName(path)));
  if (struct stat file{}; lstat(path.c_str(), &file) == 0) {
    if (!S_ISSOCK(file.st_mode))
      return absl::AlreadyExistsError("a file that is no socket is there");
    if (connect(StreamSocket(AF_UNIX).get(), name.get(), name.size) == 0 || errno != ECONNREFUSED)
      return InUse();
    unlink(path.c_str());
  }
  GF_RETURN_IF_ERROR(CheckSocketFolder(path));
  UniqueFd fd = StreamSocket(AF_UNIX);
  if (bind(fd.get(), name.get(), name.size) != 0 || listen(fd.get(), kBacklog) != 0)
    return absl::ErrnoToStatus(errno, "bind");
  sockets_.push_back(std::move(fd));
  return absl::OkStatus();
}

absl::Status Listener::OpenTcp() {
  // Either wildcard stands for both families.
  const bool wildcard = address_.host == "0.0.0.0" || address_.host == "::";
  const addrinfo hints = {.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error =
          getaddrinfo(wildcard ? nullptr : address_.host.c_str(), "0", &hints, &first))
    return absl::InvalidArgumentError(gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  // A name may have several addresses. One that works is enough, but none may be taken.
  absl::Status failure;
  std::set<std::string> seen;
  for (addrinfo* next = first; next != nullptr; next = next->ai_next) {
    if (!seen.emplace(reinterpret_cast<char*>(next->ai_addr), next->ai_addrlen).second) continue;
    UniqueFd fd = StreamSocket(next->ai_family);
    SetOption(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    SetOption(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    if (next->ai_family == AF_INET6) SetOption(fd, IPPROTO_IPV6, IPV6_V6ONLY, wildcard ? 1 : 0);
    PortOf(next->ai_addr) = htons(address_.port);
    if (bind(fd.get(), next->ai_addr, next->ai_addrlen) == 0 && listen(fd.get(), kBacklog) == 0 &&
        getsockname(fd.get(), next->ai_addr, &next->ai_addrlen) == 0) {
      address_.port = ntohs(PortOf(next->ai_addr));
      sockets_.push_back(std::move(fd));
    } else if (errno == EADDRINUSE) {
      return InUse();
    } else {
      failure = absl::ErrnoToStatus(errno, "bind");
    }
  }
  return sockets_.empty() ? failure : absl::OkStatus();
}

std::string PeerOf(int fd) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  char host[NI_MAXHOST];
  char port[NI_MAXSERV];
  if (getpeername(fd, address, &size) != 0 || address->sa_family == AF_UNIX ||
      getnameinfo(address, size, host, sizeof(host), port, sizeof(port),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return "";
  }
  if (std::string_view(host).find('.') == std::string_view::npos)
    return absl::StrCat("ipv6:%5B", host, "%5D:", port);
  return absl::StrCat("ipv4:", absl::StripPrefix(host, "::ffff:"), ":", port);
}

}  // namespace gpuferry::server
