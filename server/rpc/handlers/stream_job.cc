#include "server/rpc/handlers/stream_job.h"

#include <algorithm>

#include "gpuferry/wire/transport.h"

namespace gpuferry::server {
namespace {

// One message on the wire and one ready to follow it.
constexpr size_t kMaxUnsent = 2;
// A smaller result is cheaper to copy than to keep a whole slot for.
constexpr size_t kMinLentBytes = 8 * kKiB;
// A stream that has moved less needs no turn.
constexpr uint64_t kMinBulkBytes = 1 * kMiB;

}  // namespace

grpc::Slice ToSlice(std::span<const std::byte> bytes, Slot& slot) {
  if (bytes.size() < kMinLentBytes || !slot.TryLend()) return {bytes.data(), bytes.size()};
  return {const_cast<std::byte*>(bytes.data()), bytes.size(),
          [](void* owner) { delete static_cast<Slot*>(owner); }, new Slot(std::move(slot))};
}

StreamJob::StreamJob(const Caller& caller, StreamCall& call)
    : Job(caller),
      call_(call),
      slot_bytes_(caller.engine.pool().slot_bytes()),
      turn_(caller.engine.bulk_scheduler()) {
  call.OnIdle([this] { turn_.Release(); });
}

StreamJob::~StreamJob() {
  call_.OnIdle(nullptr);
  if (turn_.crowding() > 0)
    call_.context().AddTrailingMetadata(kQueueTrailer, std::to_string(turn_.crowding()));
}

absl::Status StreamJob::TakeTurnIfBulk() {
  if (call_.bytes_in() + call_.bytes_out() < kMinBulkBytes || turn_.TryHold())
    return absl::OkStatus();
  GF_RETURN_IF_ERROR(Drain());
  const Stopwatch watch;
  GF_RETURN_IF_ERROR(turn_.Wait([this] { return call_.Poll(); }));
  AddWait(watch.elapsed());
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Chunk>> StreamJob::Receive(std::span<const int> payload_fields,
                                                        google::protobuf::MessageLite& message) {
  if (!call_.CanRead()) GF_RETURN_IF_ERROR(Drain());
  GF_ASSIGN_OR_RETURN(const std::optional<grpc::ByteBuffer> wire, call_.Read());
  if (!wire) return std::nullopt;
  GF_RETURN_IF_ERROR(TakeTurnIfBulk());
  GF_ASSIGN_OR_RETURN(Chunk chunk, Chunk::Parse(*wire, payload_fields, message));
  for (size_t i = 0; i < payload_fields.size(); ++i) {
    if (chunk.payload(i).remaining() > 0) call_.MarkProgress();
  }
  return chunk;
}

absl::StatusOr<Chunk> StreamJob::ReceiveFirst(std::span<const int> payload_fields,
                                              google::protobuf::MessageLite& message) {
  GF_ASSIGN_OR_RETURN(std::optional<Chunk> chunk, Receive(payload_fields, message));
  if (!chunk) return absl::InvalidArgumentError("the stream ended before its first message");
  call_.MarkProgress();
  return *std::move(chunk);
}

void StreamJob::Send(const google::protobuf::MessageLite& message) {
  call_.Write(ChunkWriter().Add(message).Finish());
}

Sink StreamJob::SendAs(int field) {
  return [this, field](std::span<const std::byte> bytes, Slot& slot) {
    call_.Write(ChunkWriter().AddPayload(field, ToSlice(bytes, slot)).Finish());
  };
}

absl::Status StreamJob::Throttle() {
  if (call_.unsent() >= kMaxUnsent) {
    GF_RETURN_IF_ERROR(Drain());
    GF_RETURN_IF_ERROR(call_.WaitUntilUnsentAtMost(kMaxUnsent - 1));
  }
  return TakeTurnIfBulk();
}

absl::Status StreamJob::ComputeThrottled(const Kernel& kernel, std::span<Source> sources,
                                         Target& target, uint64_t count,
                                         std::span<const uint64_t> scalars) {
  const bool sends = target.sink != nullptr && !target.reduces;
  const uint64_t most = sends ? slot_bytes_ / target.element_size : count;
  for (uint64_t done = 0; done < count; done += most) {
    GF_RETURN_IF_ERROR(Throttle());
    GF_RETURN_IF_ERROR(Compute(kernel, sources, target, std::min(most, count - done), scalars));
    call_.MarkProgress();  // An item of resident arrays has no payload.
  }
  return absl::OkStatus();
}

}  // namespace gpuferry::server
