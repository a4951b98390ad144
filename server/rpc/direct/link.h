#pragma once

#include <atomic>
#include <optional>

#include "absl/synchronization/mutex.h"

#include "gpuferry/wire/direct/frame_socket.h"

namespace gpuferry::server {

// The frames of one connection. Its own thread moves them, and another keeps a call alive while
// that thread waits for the device.
class Link {
 public:
  struct Progress {
    size_t unsent = 0;
    bool sending = false;
    bool receiving = false;
    uint64_t sent = 0;
    uint64_t received = 0;
  };

  explicit Link(UniqueFd fd) : frames_(std::move(fd)) {}

  void BeginCall() { in_call_ = true; }
  // Only queues. An end frame ends the call.
  void Queue(Frame frame);
  absl::Status Send();
  void DropUnsent();
  absl::StatusOr<std::optional<Frame>> Receive(FrameSocket::Admit admit);
  Progress progress();
  // Bytes that are sent but still on this host.
  uint64_t backlog() const;

  // As Socket::Wait. To read, Receive must have come up empty.
  bool Wait(bool to_read, absl::Duration patience);
  void Shrink();
  // Not during a call.
  Socket& socket() { return frames_.socket(); }

  // These two are for other threads. Beat shows a client that its call goes on, or hangs up if the
  // client's host has gone.
  void Beat();
  void HangUp() const;

 private:
  absl::Mutex mutex_;
  FrameSocket frames_;
  const int fd_ = frames_.socket().fd();
  std::atomic<bool> in_call_ = false;
  uint64_t sent_at_last_beat_ = 0;
};

// Spins for as long as a client takes to follow a small call with the next, if a core is free.
// True if `ready` came to hold.
bool SpinUntil(absl::FunctionRef<bool()> ready);

}  // namespace gpuferry::server
