#include "server/rpc/direct/link.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "gpuferry/base/cpus.h"
#include "gpuferry/timing.h"

namespace gpuferry::server {
namespace {

constexpr absl::Duration kSpin = absl::Microseconds(300);

// A client that only stops reading still answers the kernel's probes.
bool HostHasGone(int fd) {
  tcp_info info{};
  socklen_t size = sizeof(info);
  return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
         (info.tcpi_retransmits > 0 || info.tcpi_probes > 1) &&
         absl::Milliseconds(info.tcpi_last_ack_recv) >= kMaxSilence;
}

}  // namespace

void Link::Queue(Frame frame) {
  const absl::MutexLock lock(mutex_);
  if (frame.kind == FrameKind::kEnd) in_call_ = false;
  frames_.Queue(std::move(frame));
}

absl::Status Link::Send() {
  const absl::MutexLock lock(mutex_);
  return frames_.Send();
}

void Link::DropUnsent() {
  const absl::MutexLock lock(mutex_);
  frames_.DropUnsent();
}

absl::StatusOr<std::optional<Frame>> Link::Receive(FrameSocket::Admit admit) {
  const absl::MutexLock lock(mutex_);
  return frames_.Receive(admit);
}

Link::Progress Link::progress() {
  const absl::MutexLock lock(mutex_);
  return {frames_.unsent(), frames_.sending(), frames_.receiving(), frames_.bytes_sent(),
          frames_.bytes_received()};
}

uint64_t Link::backlog() const {
  int bytes = 0;
  return ioctl(fd_, SIOCOUTQ, &bytes) == 0 ? bytes : 0;
}

bool Link::Wait(bool to_read, absl::Duration patience) {
  return socket().Wait(to_read, progress().sending, patience);
}

void Link::Shrink() {
  const absl::MutexLock lock(mutex_);
  frames_.Shrink();
}

void Link::Beat() {
  if (!in_call_) return;  // A stranger's connection must not hold up the others' beats.
  const absl::MutexLock lock(mutex_);
  if (!in_call_) return;
  if (HostHasGone(fd_)) HangUp();
  if (!frames_.sending() && frames_.bytes_sent() == sent_at_last_beat_)
    frames_.Queue({FrameKind::kBeat});
  frames_.Send().IgnoreError();
  sent_at_last_beat_ = frames_.bytes_sent();
}

void Link::HangUp() const { shutdown(fd_, SHUT_RDWR); }

bool SpinUntil(absl::FunctionRef<bool()> ready) {
  const SpinPermit permit;
  for (const Stopwatch watch; permit && watch.elapsed() < kSpin;) {
    if (ready()) return true;
  }
  return false;
}

}  // namespace gpuferry::server
