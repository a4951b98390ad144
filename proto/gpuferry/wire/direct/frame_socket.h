#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>

#include "absl/functional/function_ref.h"

#include "gpuferry/wire/direct/frame.h"
#include "gpuferry/wire/direct/socket.h"

namespace gpuferry {

// Frames in both directions at once. It never waits, so two ends that keep calling Send and
// Receive cannot block each other. For one thread at a time.
class FrameSocket {
 public:
  // Where a frame's bulk bytes go. Without any, they go on the heap.
  struct Landing {
    std::byte* bytes = nullptr;
    std::shared_ptr<const void> owner;  // which the frame's `bulk` keeps
  };
  // Sees each valid header before anything is allocated for its frame. An error is Receive's.
  using Admit = absl::FunctionRef<absl::StatusOr<Landing>(const FrameHeader&)>;

  explicit FrameSocket(UniqueFd fd) : socket_(std::move(fd)) {}

  void Queue(Frame frame);
  absl::Status Send();
  // Forgets the queued frames that have not begun to leave.
  void DropUnsent();
  size_t unsent() const { return ends_.size(); }
  bool sending() const { return !outbox_.empty() || socket_.sending(); }

  // The next frame, if all of it has come. An error is the last: UNAVAILABLE if the connection
  // has ended, and otherwise what was wrong with the frame.
  absl::StatusOr<std::optional<Frame>> Receive(Admit admit);
  // Whether part of a frame has come.
  bool receiving() const { return frame_done_ > 0 || !ahead_.empty(); }

  uint64_t bytes_sent() const { return sent_; }
  uint64_t bytes_received() const { return received_; }
  // Frees buffers, until they are needed again.
  void Shrink();
  Socket& socket() { return socket_; }

 private:
  // Goes on with the part of the frame that starts at `start`. True once it is full.
  absl::StatusOr<bool> Fill(uint64_t start, std::span<std::byte> part);

  Socket socket_;

  absl::Cord outbox_;
  std::deque<uint64_t> ends_;  // of the frames in `outbox_`, as values of `sent_`
  uint64_t sent_ = 0;

  // Small frames are read several at a time.
  std::unique_ptr<std::byte[]> buffer_;
  std::span<const std::byte> ahead_;  // in it, and not yet taken
  uint64_t received_ = 0;

  // The frame on its way in.
  uint64_t frame_done_ = 0;
  FrameHeader header_{};
  std::optional<Landing> bulk_;  // from when its header has been admitted
  Landing head_;
};

}  // namespace gpuferry
