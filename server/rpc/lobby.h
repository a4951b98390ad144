#pragma once

#include <map>
#include <memory>
#include <thread>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

#include "gpuferry/base/unique_fd.h"
#include "gpuferry/timing.h"

namespace gpuferry::server {

// Where any number of sockets wait for their next bytes, on one thread. Thread-safe.
class Lobby {
 public:
  // It owns the socket, runs on the lobby's thread, and must not block.
  using Resume = absl::AnyInvocable<void() &&>;

  static absl::StatusOr<std::unique_ptr<Lobby>> Start();
  Lobby(UniqueFd poller, UniqueFd bell);
  ~Lobby() { Close(); }

  // Runs `resume` once `fd` has bytes or has ended. After `patience`, it is destroyed instead.
  void Seat(int fd, absl::Duration patience, Resume resume);
  // Destroys all that wait, now and from now on.
  void Close();

 private:
  struct Guest {
    absl::Duration leaves_at;  // by `age_`
    Resume resume;
  };

  void Watch();
  Resume Take(int fd) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Ring();

  const UniqueFd poller_;
  const UniqueFd bell_;
  const Stopwatch age_;
  absl::Mutex mutex_;
  std::map<int, Guest> guests_ ABSL_GUARDED_BY(mutex_);
  absl::Duration next_sweep_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteDuration();
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread watcher_;
};

}  // namespace gpuferry::server
