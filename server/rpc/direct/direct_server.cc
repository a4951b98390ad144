#include "server/rpc/direct/direct_server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <system_error>

#include "absl/log/log.h"
#include "absl/time/clock.h"

#include "gpuferry/base/sleep.h"

namespace gpuferry::server {
namespace {

// A call that has sent nothing during one such period gets a beat at its end.
constexpr std::chrono::milliseconds kBeatPeriod(2500);
// Time for replies that are already written to leave.
constexpr absl::Duration kShutdownGrace = absl::Milliseconds(500);

// The kernel then closes an idle connection kMaxSilence after its client's host has gone.
void KeepAlive(int fd) {
  const auto set = [fd](int level, int name, int value) {
    setsockopt(fd, level, name, &value, sizeof(value));
  };
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 20);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 5);
  set(IPPROTO_TCP, TCP_KEEPCNT, 4);
}

}  // namespace

DirectServer::DirectServer(const Facilities& daemon, const Security& security, Lobby& lobby,
                           size_t listeners, int max_connections)
    : daemon_(daemon), security_(security), lobby_(lobby) {
  for (size_t i = 0; i < listeners; ++i) places_.emplace_back(max_connections);
  heart_ = std::jthread([this](const std::stop_token& stop) {
    while (SleepUnlessStopped(stop, kBeatPeriod)) {
      const absl::MutexLock lock(mutex_);
      for (Link* link : in_use_) link->Beat();
    }
  });
}

DirectServer::~DirectServer() {
  const auto sending = [this] {
    const absl::MutexLock lock(mutex_);
    return std::ranges::any_of(in_use_, [](Link* link) { return link->progress().sending; });
  };
  for (const Stopwatch watch; sending() && watch.elapsed() < kShutdownGrace;)
    absl::SleepFor(absl::Milliseconds(5));
  const absl::MutexLock lock(mutex_);
  for (const Link* link : in_use_) link->HangUp();
  const auto idle = [this] { return threads_ == 0; };
  mutex_.Await(absl::Condition(&idle));
}

void DirectServer::Take(Arrival arrival) {
  std::optional<Budget::Share> place = places_[arrival.listener].TryTake(1);
  if (!place || !daemon_.options.accepts_direct) return;
  arrival.place = *std::move(place);
  KeepAlive(arrival.fd.get());
  StartServing(std::make_unique<DirectConnection>(std::move(arrival), daemon_, security_));
}

void DirectServer::StartServing(std::unique_ptr<DirectConnection> connection) try {
  Link* link = &connection->link();
  const absl::MutexLock lock(mutex_);
  std::thread(&DirectServer::Serve, this, std::move(connection)).detach();
  in_use_.insert(link);
  ++threads_;
} catch (const std::system_error& error) {
  LOG_EVERY_N_SEC(WARNING, 1) << "closing a direct connection that got no thread: " << error.what();
}

void DirectServer::Serve(std::unique_ptr<DirectConnection> connection) {
  const bool idle = connection->Serve();
  Link& link = connection->link();
  {
    const absl::MutexLock lock(mutex_);
    in_use_.erase(&link);
  }
  if (const int fd = link.socket().fd(); idle) {
    const absl::Duration patience = connection->patience();
    lobby_.Seat(fd, patience,
                [this, own = std::move(connection)]() mutable { StartServing(std::move(own)); });
  }
  connection.reset();
  const absl::MutexLock lock(mutex_);
  --threads_;
}

}  // namespace gpuferry::server
