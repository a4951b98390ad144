#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "grpcpp/generic/async_generic_service.h"

#include "gpuferry/timing.h"

namespace gpuferry::server {

// One streaming call, for straight-line code on one thread. Unlike gRPC's synchronous streams it
// reads ahead, writes behind, and gives up on a client that stands still.
class StreamCall {
 public:
  explicit StreamCall(absl::Duration stall_timeout) : stall_timeout_(stall_timeout) {}
  StreamCall(const StreamCall&) = delete;
  StreamCall& operator=(const StreamCall&) = delete;
  ~StreamCall();

  // Asks for the next call that a client starts. If `arrivals` then reports one, call Begin.
  void Request(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& arrivals);
  // Finish must follow.
  void Begin();

  grpc::GenericServerContext& context() { return context_; }

  // True if Read would not wait.
  bool CanRead();
  // The next message, or nothing after the last. It gives up a stall timeout after the last
  // progress, however many messages have come since.
  absl::StatusOr<std::optional<grpc::ByteBuffer>> Read();
  // Says that the last message brought payload or work.
  void MarkProgress() { still_.reset(); }

  // Queues a message without waiting.
  void Write(grpc::ByteBuffer message);
  size_t unsent() const { return outbox_.size(); }
  absl::Status WaitUntilUnsentAtMost(size_t count);

  // An error once the call has been cancelled or is past its deadline.
  absl::Status Poll();

  // `undo` runs if the client is known to have missed the call's successful end.
  void OnUndelivered(std::function<void()> undo) { undo_ = std::move(undo); }

  // `idle` runs whenever a wait for the client has gone on for a few milliseconds.
  void OnIdle(std::function<void()> idle) { idle_ = std::move(idle); }

  // For a call that holds nothing: it may stand still for an hour.
  void LetClientIdle() { stall_timeout_ = absl::Hours(1); }

  // Waits for the queued messages to leave, or drops them after an error. Returns how the call
  // ends.
  absl::Status Flush(absl::Status status);
  // Sends the status, without waiting. A call that has written anything needs Flush first.
  void Finish(const absl::Status& status);
  // After Finish: waits up to `patience`, and says whether gRPC is done with the call.
  bool Close(absl::Duration patience);

  // Time spent waiting for the client.
  absl::Duration waited() const { return waited_; }
  uint64_t bytes_in() const { return bytes_in_; }
  uint64_t bytes_out() const { return bytes_out_; }

 private:
  // Each flag's address is its operation's tag.
  struct Pending {
    bool read = false;
    bool write = false;
    bool finish = false;
    bool done = false;
  };

  void StartRead();
  void StartWrite();
  void BeatIfDue();
  // Handles one completion. False if there was none in time.
  bool Step(absl::Duration patience);
  absl::Status Await(const std::function<bool()>& ready, const char* stalled);

  absl::Duration stall_timeout_;
  grpc::CompletionQueue queue_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  Pending pending_;
  grpc::ByteBuffer inbox_;
  bool has_message_ = false;
  bool input_ended_ = false;
  std::deque<grpc::ByteBuffer> outbox_;  // the front is being sent
  bool broken_ = false;
  bool wants_heartbeat_ = false;
  Stopwatch since_write_;
  std::optional<Stopwatch> still_;  // from the first wait after the last progress
  Stopwatch since_finish_;
  absl::Duration waited_;
  std::function<void()> undo_;
  std::function<void()> idle_;
  uint64_t bytes_in_ = 0;
  uint64_t bytes_out_ = 0;
};

}  // namespace gpuferry::server
