#include "client/cpp/src/transfers.h"

#include "client/cpp/src/checks.h"
#include "client/cpp/src/fleet.h"
#include "client/cpp/src/local_work.h"
#include "client/cpp/src/receiver.h"
#include "client/cpp/src/sender.h"
#include "gpuferry/client.h"
#include "gpuferry/wire/conversions.h"

namespace gpuferry {
namespace {

v1::BufferRange MakeRange(const std::string& id, uint64_t offset, uint64_t size) {
  v1::BufferRange range;
  range.set_buffer_id(id);
  range.set_offset_bytes(offset);
  range.set_size_bytes(size);
  return range;
}

// The daemon checks each stripe, but by then the others would have been written.
absl::Status CheckRange(const BufferInfo& buffer, uint64_t offset, uint64_t size) {
  if (buffer.id.empty()) return absl::NotFoundError("the Buffer object is empty");
  if (offset <= buffer.size_bytes && size <= buffer.size_bytes - offset) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat(size, " bytes at offset ", offset,
                                            " end past the buffer, which has ", buffer.size_bytes,
                                            " bytes"));
}

template <typename Byte>
absl::Status CheckHostArray(const ArrayRef<Byte>& array) {
  if (array.in_daemon) return absl::InvalidArgumentError("the array is a buffer, not host memory");
  return CheckedSize("the array", array).status();
}

template <typename Byte>
absl::Status CheckMatch(const ArrayRef<Byte>& array, const BufferInfo& buffer) {
  GF_RETURN_IF_ERROR(CheckHostArray(array));
  if (array.spec.dtype == buffer.spec.dtype && array.bytes.size() == buffer.size_bytes) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat("the array is ", array.spec.ToString(),
                                                 " but the buffer is ", buffer.spec.ToString()));
}

absl::StatusOr<BufferInfo> UploadStripe(Session& session, Operation& operation,
                                        const v1::UploadRequest& header,
                                        std::span<const std::byte> bytes) {
  Sender sender(operation, header, v1::UploadRequest::kDataFieldNumber, bytes);
  v1::UploadResponse response;
  Call call(session.connections(), operation, "Upload", Call::kChangesBuffer);
  GF_RETURN_IF_ERROR(
      call.Stream(std::ref(sender), [&](const absl::Cord& wire) { return Parse(wire, response); }));
  operation.AddTiming(response.timing());
  return FromProto(response.buffer());
}

absl::Status RequestCopy(Session& session, Operation& operation, const v1::BufferPosition& from,
                         const v1::BufferPosition& to, uint64_t size, absl::Duration spin) {
  v1::CopyRequest request;
  *request.mutable_source() = MakeRange(from.buffer_id(), from.offset_bytes(), size);
  *request.mutable_target() = to;
  v1::CopyResponse response;
  GF_RETURN_IF_ERROR(Call(session.connections(), operation, "Copy", Call::kChangesBuffer)
                         .Unary(request, response, spin));
  operation.AddTiming(response.timing());
  return absl::OkStatus();
}

LocalArray BytesAt(const BufferInfo& buffer, uint64_t offset) {
  LocalArray array = {1};
  array.position.set_buffer_id(buffer.id);
  array.position.set_offset_bytes(offset);
  return array;
}

std::optional<absl::Status> TryCopyLocally(Session& session, Operation& operation, LocalArray from,
                                           LocalArray to, uint64_t size) {
  const auto request = [&](std::span<const v1::BufferPosition> positions, uint64_t, uint64_t count,
                           absl::Duration spin) {
    return RequestCopy(session, operation, positions[0], positions[1], count, spin);
  };
  return TryLocally(
      session, operation,
      {.arrays = {std::move(from), std::move(to)}, .count = size, .request = request});
}

absl::Status Send(Session& session, Operation& operation, std::span<const std::byte> from,
                  const BufferInfo& to, uint64_t offset) {
  const auto done = TryCopyLocally(session, operation, {1, from}, BytesAt(to, offset), from.size());
  return operation.Finish(done ? *done : StreamTo(session, operation, from, to.id, offset));
}

}  // namespace

absl::Status StreamTo(Session& session, Operation& operation, std::span<const std::byte> from,
                      const std::string& id, uint64_t offset) {
  return operation.RunStripes(
      from.size(), session.max_stripes(), [&](uint64_t start, uint64_t size) {
        v1::UploadRequest header;
        *header.mutable_range() = MakeRange(id, offset + start, size);
        return UploadStripe(session, operation, header, from.subspan(start, size)).status();
      });
}

absl::Status StreamFrom(Session& session, Operation& operation, const std::string& id,
                        uint64_t offset, std::span<std::byte> to) {
  return operation.RunStripes(to.size(), session.max_stripes(), [&](uint64_t start, uint64_t size) {
    v1::DownloadRequest request;
    *request.mutable_range() = MakeRange(id, offset + start, size);
    Receiver<v1::DownloadResponse> receiver(operation, to.subspan(start, size));
    GF_RETURN_IF_ERROR(
        Call(session.connections(), operation, "Download").Stream(request, std::ref(receiver)));
    return receiver.CheckComplete();
  });
}

absl::StatusOr<Buffer> Client::Upload(const Input& from, const CallOptions& options) const {
  return Upload(from, MemoryKind::kDevice, options);
}

absl::StatusOr<Buffer> Client::Upload(const Input& from, MemoryKind kind,
                                      const CallOptions& options) const {
  GF_RETURN_IF_ERROR(CheckHostArray(from));
  Buffer buffer;
  if (kind == MemoryKind::kShared) {
    GF_ASSIGN_OR_RETURN(buffer, CreateBuffer(from.spec, kind, options));
    GF_RETURN_IF_ERROR(UploadRange(from.bytes, buffer, 0, options));
    return buffer;
  }
  Needs needs = Needs::Home();
  needs.Read(from);
  GF_RETURN_IF_ERROR(fleet_->Run(needs, options, [&](const auto& session, Operation& operation) {
    if (from.bytes.size() > Sender::kChunkBytes || session->transport() == Transport::kShared ||
        KindOf(from.bytes)) {
      GF_ASSIGN_OR_RETURN(BufferInfo info,
                          session->CreateBuffer(from.spec, kind, /*pending=*/true, options));
      Buffer made(session, std::move(info));
      GF_RETURN_IF_ERROR(Send(*session, operation, from.bytes, made, 0));
      buffer = std::move(made);
      return absl::OkStatus();
    }
    v1::UploadRequest header;
    *header.mutable_create() = ToProto(from.spec);
    header.set_kind(ToProto(kind));
    const auto upload = [&] {
      GF_ASSIGN_OR_RETURN(BufferInfo info, UploadStripe(*session, operation, header, from.bytes));
      buffer = Buffer(session, std::move(info));
      return absl::OkStatus();
    };
    return operation.Finish(
        session->WithRoom(kind, options, [&] { return operation.RunWhenAdmitted(upload); }));
  }));
  return buffer;
}

absl::Status Client::Copy(const BufferInfo& from, const BufferInfo& to,
                          const CallOptions& options) const {
  if (from.spec.dtype != to.spec.dtype || from.size_bytes != to.size_bytes) {
    return absl::InvalidArgumentError(absl::StrCat("the source is ", from.spec.ToString(),
                                                   " but the target is ", to.spec.ToString()));
  }
  const Needs needs = {.buffer_ids = {&from.id, &to.id}, .once = true};
  return fleet_->Run(needs, options, [&](const auto& session, Operation& operation) {
    if (from.kind == MemoryKind::kShared || to.kind == MemoryKind::kShared)
      operation.SetTransport("shared");
    return operation.Finish(RequestCopy(*session, operation, BytesAt(from, 0).position,
                                        BytesAt(to, 0).position, from.size_bytes, Call::kLongSpin));
  });
}

absl::Status Client::UploadInto(const Input& from, const BufferInfo& to,
                                const CallOptions& options) const {
  GF_RETURN_IF_ERROR(CheckMatch(from, to));
  return UploadRange(from.bytes, to, 0, options);
}

absl::Status Client::Download(const BufferInfo& from, const Output& to,
                              const CallOptions& options) const {
  GF_RETURN_IF_ERROR(CheckMatch(to, from));
  return DownloadRange(from, 0, to.bytes, options);
}

absl::Status Client::UploadRange(std::span<const std::byte> from, const BufferInfo& to,
                                 uint64_t offset, const CallOptions& options) const {
  GF_RETURN_IF_ERROR(CheckRange(to, offset, from.size()));
  const Needs needs = {.buffer_ids = {&to.id}, .once = true, .total_bytes = from.size()};
  return fleet_->Run(needs, options, [&](const auto& session, Operation& operation) {
    return Send(*session, operation, from, to, offset);
  });
}

absl::Status Client::DownloadRange(const BufferInfo& from, uint64_t offset, std::span<std::byte> to,
                                   const CallOptions& options) const {
  GF_RETURN_IF_ERROR(CheckRange(from, offset, to.size()));
  const Needs needs = {.buffer_ids = {&from.id}, .output = to, .total_bytes = to.size()};
  return fleet_->Run(needs, options, [&](const auto& session, Operation& operation) {
    const auto done =
        TryCopyLocally(*session, operation, BytesAt(from, offset), {1, to}, to.size());
    return operation.Finish(done ? *done : StreamFrom(*session, operation, from.id, offset, to));
  });
}

}  // namespace gpuferry
