// Queues messages on a socket pair and checks what ReceiveLocal makes of each. An input is a series
// of messages: a byte of options, a byte for the length, and the text. It is also tried as a name.

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <array>
#include <cstddef>
#include <cstring>
#include <vector>

#include "gpuferry/base/local_socket.h"
#include "tests/fuzz/fuzz_input.h"

namespace gpuferry {
namespace {

constexpr size_t kMaxTextBytes = 256;
constexpr size_t kMaxDescriptors = 3;
constexpr size_t kMaxQueued = 8;

struct Sent {
  std::string_view text;
  size_t descriptors = 0;
  bool with_fd = false;  // what the receiver asks for
  // The descriptors are copies of this pipe's other end, so it hangs up when the last is closed.
  UniqueFd pipe;
};

// As a peer that does not use SendLocal may.
void SendWithDescriptors(int socket, std::string_view text, int fd, size_t count) {
  const std::vector<int> fds(count, fd);
  const size_t size = count * sizeof(int);
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> control{};
  const cmsghdr header = {CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(control.data(), &header, sizeof(header));
  std::memcpy(&control[CMSG_LEN(0)], fds.data(), size);
  iovec part = {const_cast<char*>(text.data()), text.size()};
  const msghdr message = {.msg_iov = &part,
                          .msg_iovlen = 1,
                          .msg_control = control.data(),
                          .msg_controllen = CMSG_SPACE(size)};
  Require(sendmsg(socket, &message, 0) >= 0);
}

Sent Send(int socket, FuzzInput& input) {
  const size_t options = input.Byte();
  Sent sent = {.text = input.Take(input.Byte() + (options & 8 ? 128 : 0)),
               .descriptors = options & kMaxDescriptors,
               .with_fd = (options & 4) != 0};
  std::array<int, 2> ends{};
  Require(pipe(ends.data()) == 0);
  sent.pipe = UniqueFd(ends[0]);
  const UniqueFd passed(ends[1]);
  if (sent.descriptors > 1) {
    SendWithDescriptors(socket, sent.text, passed.get(), sent.descriptors);
  } else {
    Require(SendLocal(socket, sent.text, sent.descriptors == 1 ? passed.get() : -1).ok());
  }
  return sent;
}

ino_t InodeOf(const UniqueFd& fd) {
  struct stat file{};
  Require(fstat(fd.get(), &file) == 0);
  return file.st_ino;
}

void Receive(int socket, const Sent& sent) {
  const absl::StatusOr<LocalMessage> got = ReceiveLocal(socket, sent.with_fd);
  if (sent.text.empty()) return Require(absl::IsUnavailable(got.status()));  // looks like the end
  if (sent.text.size() > kMaxTextBytes || sent.descriptors > (sent.with_fd ? 1 : 0)) {
    return Require(absl::IsResourceExhausted(got.status()));
  }
  Require(got.ok() && got->text == sent.text && got->fd.valid() == (sent.descriptors == 1));
  if (!got->fd.valid()) return;
  Require(InodeOf(got->fd) == InodeOf(sent.pipe) && fcntl(got->fd.get(), F_GETFD) == FD_CLOEXEC);
}

void Exchange(FuzzInput input) {
  std::array<int, 2> ends{};
  Require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0);
  UniqueFd sender(ends[0]);
  const UniqueFd receiver(ends[1]);
  std::vector<Sent> queue;
  while (!input.rest().empty() && queue.size() < kMaxQueued) {
    queue.push_back(Send(sender.get(), input));
  }
  for (const Sent& sent : queue) {
    Receive(receiver.get(), sent);
    pollfd leak = {sent.pipe.get(), POLLIN};
    Require(poll(&leak, 1, 0) == 1 && (leak.revents & POLLHUP) != 0);
  }
  // Neither an empty queue nor a closed peer may block, or raise SIGPIPE.
  Require(!ReceiveLocal(receiver.get(), true).ok());
  sender = {};
  Require(absl::IsUnavailable(ReceiveLocal(receiver.get(), true).status()));
  Require(!SendLocal(receiver.get(), "late").ok());
}

void Name(std::string text) {
  const absl::StatusOr<SocketName> name = SocketName::Of(text);
  Require(name.ok() == (!text.empty() && text.size() <= 107));
  if (!name.ok()) return;
  if (text[0] == '@') text[0] = 0;
  const size_t size = name->size - offsetof(sockaddr_un, sun_path);
  Require(text == std::string_view(name->address.sun_path, size));
  Require(name->address.sun_path[size] == 0);
}

}  // namespace
}  // namespace gpuferry

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const gpuferry::FuzzInput input(data, size);
  gpuferry::Exchange(input);
  gpuferry::Name(std::string(input.rest()));
  return 0;
}
