#include "server/rpc/lobby.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <span>
#include <vector>

namespace gpuferry::server {
namespace {

// Those whose time is up leave together, at most this late.
constexpr absl::Duration kSweepSlack = absl::Milliseconds(500);

bool Add(int poller, int fd) {
  epoll_event event = {.events = EPOLLIN, .data = {.fd = fd}};
  return epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event) == 0;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Lobby>> Lobby::Start() {
  UniqueFd poller(epoll_create1(EPOLL_CLOEXEC));
  UniqueFd bell(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!Add(poller.get(), bell.get())) return absl::ErrnoToStatus(errno, "epoll");
  return std::make_unique<Lobby>(std::move(poller), std::move(bell));
}

Lobby::Lobby(UniqueFd poller, UniqueFd bell)
    : poller_(std::move(poller)), bell_(std::move(bell)), watcher_([this] { Watch(); }) {}

void Lobby::Seat(int fd, absl::Duration patience, Resume resume) {
  const absl::MutexLock lock(mutex_);
  if (closed_ || !Add(poller_.get(), fd)) return;
  const absl::Duration leaves_at = age_.elapsed() + patience;
  guests_.emplace(fd, Guest{leaves_at, std::move(resume)});
  if (leaves_at + kSweepSlack < next_sweep_) {
    next_sweep_ = leaves_at + kSweepSlack;
    Ring();
  }
}

void Lobby::Close() {
  std::map<int, Guest> guests;
  if (const absl::MutexLock lock(mutex_); !std::exchange(closed_, true)) guests.swap(guests_);
  Ring();
  if (watcher_.joinable()) watcher_.join();
}

void Lobby::Watch() {
  std::array<epoll_event, 64> events{};
  for (int timeout_ms = -1;;) {
    const int count = epoll_wait(poller_.get(), events.data(), events.size(), timeout_ms);
    std::vector<Resume> ready;
    std::vector<Resume> late;
    {
      const absl::MutexLock lock(mutex_);
      if (closed_) return;
      for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
        eventfd_t rings = 0;
        if (event.data.fd == bell_.get()) {
          eventfd_read(bell_.get(), &rings);
        } else {
          ready.push_back(Take(event.data.fd));
        }
      }
      const absl::Duration now = age_.elapsed();
      if (now >= next_sweep_) {
        next_sweep_ = absl::InfiniteDuration();
        for (auto next = guests_.begin(); next != guests_.end();) {
          const auto& [fd, guest] = *next++;
          if (guest.leaves_at <= now) {
            late.push_back(Take(fd));
          } else {
            next_sweep_ = std::min(next_sweep_, guest.leaves_at + kSweepSlack);
          }
        }
      }
      timeout_ms = next_sweep_ == absl::InfiniteDuration()
                       ? -1
                       : static_cast<int>(absl::ToInt64Milliseconds(next_sweep_ - now)) + 1;
    }
    for (Resume& resume : ready) std::move(resume)();
  }
}

Lobby::Resume Lobby::Take(int fd) {
  epoll_ctl(poller_.get(), EPOLL_CTL_DEL, fd, nullptr);
  return std::move(guests_.extract(fd).mapped().resume);
}

void Lobby::Ring() { eventfd_write(bell_.get(), 1); }

}  // namespace gpuferry::server
