#include "server/rpc/handlers/stream_job.h"

#include <algorithm>

#include "gpuferry/wire/metadata.h"

namespace gpuferry::server {
namespace {

// One message on the wire and one ready to follow it.
constexpr size_t kMaxUnsent = 2;
// A smaller result is cheaper to copy than to keep a whole slot for.
constexpr size_t kMinLentBytes = 8 * kKiB;
// A stream that has moved less needs no turn.
constexpr uint64_t kMinBulkBytes = 1 * kMiB;

}  // namespace

absl::Cord LendOrCopy(std::span<const std::byte> bytes, Slot& slot) {
  if (bytes.size() >= kMinLentBytes && slot.TryLend())
    return absl::MakeCordFromExternal(AsChars(bytes), [lent = std::move(slot)] {});
  // A cord would cut a copy of its own into pieces of 4 KiB.
  return absl::Cord(std::string(AsChars(bytes)));
}

StreamJob::StreamJob(const CallInfo& call, MessageStream& stream)
    : Job(call),
      metadata_(call.metadata),
      stream_(stream),
      slot_bytes_(call.engine.pool().slot_bytes()),
      turn_(call.engine.bulk_scheduler()) {
  stream.OnIdle([this] { turn_.Release(); });
}

StreamJob::~StreamJob() {
  stream_.OnIdle(nullptr);
  if (turn_.crowding() > 0) metadata_.AddTrailer(kQueueTrailer, std::to_string(turn_.crowding()));
}

absl::Status StreamJob::TakeTurnIfBulk() {
  const MessageStream::Traffic traffic = stream_.traffic();
  if (traffic.bytes_in + traffic.bytes_out < kMinBulkBytes || turn_.TryHold())
    return absl::OkStatus();
  GF_RETURN_IF_ERROR(Drain());
  const Stopwatch watch;
  GF_RETURN_IF_ERROR(turn_.Wait([this] { return stream_.Poll(); }));
  AddWait(watch.elapsed());
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Chunk>> StreamJob::Receive(std::span<const int> payload_fields,
                                                        google::protobuf::MessageLite& message) {
  if (!stream_.CanRead()) GF_RETURN_IF_ERROR(Drain());
  GF_ASSIGN_OR_RETURN(const std::optional<absl::Cord> wire, stream_.Read());
  if (!wire) return std::nullopt;
  Adopt(stream_.filled_slot());
  GF_RETURN_IF_ERROR(TakeTurnIfBulk());
  GF_ASSIGN_OR_RETURN(Chunk chunk, Chunk::Parse(*wire, payload_fields, message));
  for (size_t i = 0; i < payload_fields.size(); ++i) {
    if (chunk.payload(i).remaining() > 0) stream_.MarkProgress();
  }
  return chunk;
}

absl::StatusOr<Chunk> StreamJob::ReceiveFirst(std::span<const int> payload_fields,
                                              google::protobuf::MessageLite& message) {
  GF_ASSIGN_OR_RETURN(std::optional<Chunk> chunk, Receive(payload_fields, message));
  if (!chunk) return absl::InvalidArgumentError("the stream ended before its first message");
  stream_.MarkProgress();
  return *std::move(chunk);
}

void StreamJob::Send(const google::protobuf::MessageLite& message) {
  stream_.Write(Serialize(message));
}

Sink StreamJob::SendAs(int field) {
  return [this, field](std::span<const std::byte> bytes, Slot& slot) {
    stream_.Write(AsField(field, LendOrCopy(bytes, slot)));
  };
}

absl::Status StreamJob::Throttle() {
  if (stream_.unsent() >= kMaxUnsent) {
    GF_RETURN_IF_ERROR(Drain());
    GF_RETURN_IF_ERROR(stream_.WaitUntilUnsentAtMost(kMaxUnsent - 1));
  }
  return TakeTurnIfBulk();
}

absl::Status StreamJob::ComputeThrottled(const Kernel& kernel, std::span<Source> sources,
                                         Target& target, uint64_t count,
                                         std::span<const uint64_t> scalars) {
  const auto* to_sink = std::get_if<ToSink>(&target);
  const uint64_t most = to_sink != nullptr ? slot_bytes_ / to_sink->element_size : count;
  if (count == 0) return Throttle();  // Even an empty item has an answer.
  for (uint64_t done = 0; done < count; done += most) {
    GF_RETURN_IF_ERROR(Throttle());
    GF_RETURN_IF_ERROR(Compute(kernel, sources, target, std::min(most, count - done), scalars));
    stream_.MarkProgress();  // An item of resident arrays has no payload.
  }
  return absl::OkStatus();
}

}  // namespace gpuferry::server
