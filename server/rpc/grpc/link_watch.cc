#include "server/rpc/grpc/link_watch.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <filesystem>
#include <utility>

#include "absl/strings/numbers.h"

#include "gpuferry/array.h"
#include "server/rpc/listen.h"
#include "server/rpc/stall_clock.h"

namespace gpuferry::server {
namespace {

// Pings and small calls travel in smaller segments.
constexpr uint64_t kMinBytesPerSegment = 512;
constexpr uint64_t kMaxCarriedBytes = 64 * kMiB;

// gRPC does not say which descriptor a call uses.
int FindSocket(const std::string& peer) {
  if (!peer.starts_with("ipv")) return -1;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end; entry != end;
       entry.increment(error)) {
    if (int fd = 0; absl::SimpleAtoi(entry->path().filename().string(), &fd) && PeerOf(fd) == peer)
      return fd;
  }
  return -1;
}

}  // namespace

bool LinkWatch::IsMoving() {
  const std::optional<Counters> before = std::exchange(last_, Sample());
  if (!before || !last_) return false;
  const uint64_t bytes = last_->bytes - before->bytes;
  carried_ += bytes;
  if (static_cast<double>(bytes) <
          StallClock::kMinBytesPerSecond * absl::ToDoubleSeconds(before->age.elapsed()) ||
      bytes < kMinBytesPerSegment * (last_->segments - before->segments)) {
    return false;
  }
  since_bulk_ = Stopwatch();
  return carried_ < kMaxCarriedBytes;
}

bool LinkWatch::IsFrozen() const {
  return last_ && last_->silence >= kFrozenAfter && since_bulk_.elapsed() >= kFrozenAfter / 2;
}

std::optional<LinkWatch::Counters> LinkWatch::Sample() {
  if (!socket_) socket_ = FindSocket(peer_);
  tcp_info info{};
  socklen_t size = sizeof(info);
  // gRPC may have closed the socket, and its number may be another's by now.
  if (getsockopt(*socket_, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 || PeerOf(*socket_) != peer_)
    return std::nullopt;
  return Counters{info.tcpi_bytes_received + info.tcpi_bytes_acked,
                  info.tcpi_data_segs_in + info.tcpi_data_segs_out,
                  absl::Milliseconds(info.tcpi_last_data_recv)};
}

}  // namespace gpuferry::server
