#include "server/rpc/grpc/link_watch.h"

#include <linux/tcp.h>
#include <netdb.h>
#include <sys/socket.h>

#include <filesystem>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

#include "gpuferry/array.h"

namespace gpuferry::server {
namespace {

constexpr double kMinBytesPerSecond = 1000;
// Pings and small calls travel in smaller segments.
constexpr uint64_t kMinBytesPerSegment = 512;
constexpr uint64_t kMaxCarriedBytes = 64 * kMiB;
// The time to the next keepalive ping, and as long again for its answer.
constexpr absl::Duration kFrozenAfter = absl::Seconds(40);

// As gRPC writes it. Empty for anything but a connected IP socket.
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
          kMinBytesPerSecond * absl::ToDoubleSeconds(before->age.elapsed()) ||
      bytes < kMinBytesPerSegment * (last_->segments - before->segments)) {
    return false;
  }
  since_bulk_ = Stopwatch();
  return carried_ < kMaxCarriedBytes && age_.elapsed() < kLongest;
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
