#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "grpcpp/generic/async_generic_service.h"

#include "gpuferry/timing.h"
#include "server/rpc/grpc/grpc_metadata.h"
#include "server/rpc/message_stream.h"
#include "server/rpc/stall_clock.h"

namespace gpuferry::server {

// One streaming call over gRPC. It has a completion queue of its own, since gRPC's synchronous
// streams can neither read ahead nor time out a single read.
class GrpcStream final : public MessageStream {
 public:
  explicit GrpcStream(absl::Duration stall_timeout) : MessageStream(stall_timeout) {}
  GrpcStream(const GrpcStream&) = delete;
  GrpcStream& operator=(const GrpcStream&) = delete;
  ~GrpcStream() override;

  // Asks for the next call that a client starts. If `arrivals` then reports one, call Begin.
  void Request(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& arrivals);
  // Finish must follow.
  void Begin();

  const std::string& path() const { return context_.method(); }
  CallMetadata& metadata() { return metadata_; }

  bool CanRead() override;
  absl::StatusOr<std::optional<absl::Cord>> Read() override;
  void Write(const absl::Cord& message) override;
  size_t unsent() const override { return outbox_.size(); }
  absl::Status WaitUntilUnsentAtMost(size_t count) override;
  absl::Status Flush(absl::Status status) override;
  absl::Status Poll() override;

  // Sends the status, without waiting. A call that has written anything needs Flush first.
  void Finish(const absl::Status& status);
  // After Finish: waits up to `patience`, and says whether gRPC is done with the call.
  bool Close(absl::Duration patience);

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
  absl::Status Await(StallClock::Awaited awaited, const std::function<bool()>& ready);

  grpc::CompletionQueue queue_;
  grpc::GenericServerContext context_;
  GrpcMetadata metadata_{context_};
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  Pending pending_;
  grpc::ByteBuffer inbox_;
  bool has_message_ = false;
  bool input_ended_ = false;
  std::deque<grpc::ByteBuffer> outbox_;  // the front is being sent
  bool broken_ = false;
  bool wants_heartbeat_ = false;
  Stopwatch since_write_;
  Stopwatch since_finish_;
};

}  // namespace gpuferry::server
