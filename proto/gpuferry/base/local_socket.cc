#include "gpuferry/base/local_socket.h"

#include <cerrno>
#include <cstddef>
#include <cstring>

#include "gpuferry/base/text.h"

namespace gpuferry {
namespace {

constexpr size_t kMaxTextBytes = 256;

struct Control {
  cmsghdr* header() { return reinterpret_cast<cmsghdr*>(bytes); }
  alignas(cmsghdr) char bytes[CMSG_SPACE(sizeof(int))];
};

}  // namespace

absl::StatusOr<SocketName> SocketName::Of(std::string_view name) {
  SocketName result = {{.sun_family = AF_UNIX}};
  if (name.empty() || name.size() >= sizeof(result.address.sun_path)) {
    return absl::InvalidArgumentError(Quote(name, 200) + " is no socket name of 1 to 107 bytes");
  }
  name.copy(result.address.sun_path, name.size());
  if (name[0] == '@') result.address.sun_path[0] = 0;
  result.size = offsetof(sockaddr_un, sun_path) + name.size();
  return result;
}

absl::Status SendLocal(int socket, std::string_view text, int fd) {
  iovec part = {const_cast<char*>(text.data()), text.size()};
  msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
  Control control{};
  if (fd >= 0) {
    message.msg_control = &control;
    message.msg_controllen = sizeof(control);
    *control.header() = {CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(control.bytes + CMSG_LEN(0), &fd, sizeof(fd));
  }
  if (sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot send on the local socket");
}

absl::StatusOr<LocalMessage> ReceiveLocal(int socket, bool with_fd) {
  LocalMessage result = {std::string(kMaxTextBytes, 0)};
  iovec part = {result.text.data(), result.text.size()};
  Control control{};
  msghdr message = {.msg_iov = &part,
                    .msg_iovlen = 1,
                    .msg_control = &control,
                    .msg_controllen = with_fd ? CMSG_LEN(sizeof(int)) : 0};
  const ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0) return absl::ErrnoToStatus(errno, "cannot read the local socket");
  if (message.msg_controllen > 0 && control.header()->cmsg_type == SCM_RIGHTS) {
    int fd = -1;
    std::memcpy(&fd, control.bytes + CMSG_LEN(0), sizeof(fd));
    result.fd = UniqueFd(fd);
  }
  if (size == 0) return absl::UnavailableError("the local socket was closed");
  if ((message.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0) {
    return absl::ResourceExhaustedError("a local message is too long, or no descriptor is free");
  }
  result.text.resize(size);
  return result;
}

}  // namespace gpuferry
