#pragma once

#include <optional>
#include <span>

#include "absl/status/statusor.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/chunk_codec.h"
#include "gpuferry/wire/conversions.h"
#include "server/engine/exec/job.h"
#include "server/rpc/call_info.h"
#include "server/rpc/message_stream.h"

namespace gpuferry::server {

// A result for a carrier to send. It takes the slot with it, or is a copy.
absl::Cord LendOrCopy(std::span<const std::byte> bytes, Slot& slot);

// A Job that a streaming call feeds and drains. It drains before each wait for the client, and
// takes turns with other bulk streams.
class StreamJob : public Job {
 public:
  StreamJob(const CallInfo& call, MessageStream& stream);
  ~StreamJob();

  // Parses the next message as Chunk::Parse does. Nothing after the last message.
  absl::StatusOr<std::optional<Chunk>> Receive(std::span<const int> payload_fields,
                                               google::protobuf::MessageLite& message);
  // Likewise, but the message must exist.
  absl::StatusOr<Chunk> ReceiveFirst(std::span<const int> payload_fields,
                                     google::protobuf::MessageLite& message);

  void Send(const google::protobuf::MessageLite& message);
  // A sink that sends each result as `field` of a message, without a copy where it can.
  Sink SendAs(int field);
  // Waits while the client is behind with its reading.
  absl::Status Throttle();
  // Compute, with a Throttle before each slot of results.
  absl::Status ComputeThrottled(const Kernel& kernel, std::span<Source> sources, Target& target,
                                uint64_t count, std::span<const uint64_t> scalars = {});

  // Drains, and sends `last` with the call's timing in it.
  template <typename Response>
  absl::Status SendLast(Response last) {
    GF_RETURN_IF_ERROR(Drain());
    Timing result = timing();
    result.network = stream_.traffic().waited;
    *last.mutable_timing() = ToProto(result);
    Send(last);
    return absl::OkStatus();
  }

 private:
  absl::Status TakeTurnIfBulk();

  CallMetadata& metadata_;
  MessageStream& stream_;
  const uint64_t slot_bytes_;
  BulkScheduler::Holder turn_;
};

}  // namespace gpuferry::server
