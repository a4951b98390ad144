#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/time/time.h"

#include "server/engine/memory/staging_pool.h"
#include "server/rpc/stall_clock.h"

namespace gpuferry::server {

// The messages of one streaming call, for straight-line code on one thread. It reads ahead, writes
// behind, and gives up on a client that stands still. Each carrier implements it.
class MessageStream {
 public:
  struct Traffic {
    uint64_t bytes_in = 0;
    uint64_t bytes_out = 0;
    absl::Duration waited;  // for the client
  };

  // See OnIdle.
  static constexpr absl::Duration kIdleAfter = absl::Milliseconds(5);

  virtual ~MessageStream() = default;

  // True if Read would not wait.
  virtual bool CanRead() = 0;
  // The next message, or nothing after the last. It gives up a stall timeout after the last
  // progress, however many messages have come since.
  virtual absl::StatusOr<std::optional<absl::Cord>> Read() = 0;
  // The lent slot that the last message's payloads were received into, if any.
  virtual std::shared_ptr<const Slot> filled_slot() const { return nullptr; }
  // Says that the last message brought payload or work.
  void MarkProgress() { clock_.MarkProgress(); }

  // Queues a message without waiting.
  virtual void Write(const absl::Cord& message) = 0;
  virtual size_t unsent() const = 0;
  virtual absl::Status WaitUntilUnsentAtMost(size_t count) = 0;
  // Waits for the queued messages to leave, or drops them after an error. Returns how the call
  // ends. Not for handlers.
  virtual absl::Status Flush(absl::Status status) = 0;

  // An error once the call has been cancelled or is past its deadline.
  virtual absl::Status Poll() = 0;

  // `undo` runs if the client is known to have missed the call's successful end.
  void OnUndelivered(std::function<void()> undo) { undo_ = std::move(undo); }
  // `idle` runs whenever a wait for the client has gone on for kIdleAfter.
  void OnIdle(std::function<void()> idle) { idle_ = std::move(idle); }
  // Read then waits this long, instead of the stall timeout.
  void LetClientIdle(absl::Duration patience) { clock_.LetClientIdle(patience); }

  Traffic traffic() const { return {bytes_in_, bytes_out_, clock_.waited()}; }

  // `guard` is asked before and during each wait for the client, which its error ends.
  void Guard(Interrupt guard) { guard_ = std::move(guard); }

 protected:
  explicit MessageStream(absl::Duration stall_timeout) : clock_(stall_timeout) {}

  absl::Status CheckGuard() const { return guard_ ? guard_() : absl::OkStatus(); }

  StallClock clock_;
  std::function<void()> undo_;
  std::function<void()> idle_;
  uint64_t bytes_in_ = 0;
  uint64_t bytes_out_ = 0;

 private:
  Interrupt guard_;
};

}  // namespace gpuferry::server
