#include "client/cpp/src/ops/transfers.h"

#include "client/cpp/src/ops/exchange.h"
#include "gpuferry/client.h"
#include "gpuferry/wire/conversions.h"

namespace gpuferry {
namespace {

v1::BufferRange AsRange(const Operand& bytes) {
  v1::BufferRange range;
  range.set_buffer_id(bytes.buffer_id);
  range.set_offset_bytes(*bytes.offset);
  range.set_size_bytes(bytes.spec.ElementCount());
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
  return Operand::Of("the array", array).status();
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

absl::StatusOr<v1::UploadResponse> StreamUp(DaemonConnection& daemon, CallContext& context,
                                            const v1::UploadRequest& header, const Operands& part) {
  return Exchange<v1::UploadRequest, v1::UploadResponse>("Upload", header,
                                                         {v1::UploadRequest::kDataFieldNumber})
      .Run(daemon.carrier(), context, part);
}

absl::Status RunTransfer(Router& router, Operand from, Operand to, const CallOptions& options) {
  const Operands operands = {{std::move(from), std::move(to)}, true};
  return router.Run(operands.hints(), options, [&](DaemonConnection& daemon, CallContext& context) {
    return Transfer(daemon, context, operands).Run();
  });
}

}  // namespace

Operand RangeOf(const BufferInfo& buffer, uint64_t offset, uint64_t size) {
  return {{Dtype::kUint8, {size}}, {}, buffer.id, buffer.kind, offset};
}

absl::StatusOr<Buffer> UploadNew(DaemonConnection& daemon, CallContext& context,
                                 const Operand& from, MemoryKind kind) {
  GF_ASSIGN_OR_RETURN(Buffer buffer,
                      daemon.CreateBuffer(from.spec, kind, /*pending=*/true, context.limits()));
  const Operands both = {{Operand::Bytes(from.memory), RangeOf(buffer, 0, from.memory.size())},
                         true};
  GF_RETURN_IF_ERROR(Transfer(daemon, context, both).Run());
  return buffer;
}

bool Transfer::FitsOneCall(const Operands& whole) const {
  return std::ranges::all_of(whole.all, &Operand::in_buffer);
}

absl::Status Transfer::Send(const Operands& part, uint64_t, Call& call) {
  v1::CopyRequest request;
  *request.mutable_source() = AsRange(part.all[0]);
  *request.mutable_target() = part.out()->position();
  call.method = "Copy";
  call.changes_buffer = true;
  v1::CopyResponse response;
  GF_RETURN_IF_ERROR(daemon.carrier().Unary(context, call, Serialize(request), response));
  context.AddTiming(response.timing());
  return absl::OkStatus();
}

absl::Status Transfer::Stream(const Operands& part, uint64_t) {
  if (part.writes_buffer()) {
    v1::UploadRequest header;
    *header.mutable_range() = AsRange(*part.out());
    return StreamUp(daemon, context, header, part).status();
  }
  // It was in a shared buffer that the output overlaps, and has been copied.
  if (!part.all[0].in_buffer())
    return absl::ResourceExhaustedError("there is no room for the ring");
  v1::DownloadRequest request;
  *request.mutable_range() = AsRange(part.all[0]);
  return Exchange<v1::DownloadRequest, v1::DownloadResponse>("Download", request, {})
      .Run(daemon.carrier(), context, part)
      .status();
}

absl::StatusOr<Buffer> Client::Upload(const Input& from, const CallOptions& options) const {
  return Upload(from, MemoryKind::kDevice, options);
}

absl::StatusOr<Buffer> Client::Upload(const Input& from, MemoryKind kind,
                                      const CallOptions& options) const {
  GF_RETURN_IF_ERROR(CheckHostArray(from));
  const Operand source = Operand::Bytes(from.bytes);
  const uint64_t size = from.bytes.size();
  const auto attempt = [&](DaemonConnection& daemon,
                           CallContext& context) -> absl::StatusOr<Buffer> {
    if (size > kPieceBytes || kind == MemoryKind::kShared ||
        daemon.transport() == Transport::kShared || KindOf(from.bytes))
      return UploadNew(daemon, context, {from.spec, source.memory}, kind);
    v1::UploadRequest header;
    *header.mutable_create() = ToProto(from.spec);
    header.set_kind(ToProto(kind));
    const auto upload = [&] { return StreamUp(daemon, context, header, {{source}}); };
    GF_ASSIGN_OR_RETURN(const auto response, daemon.WithRoom(kind, options, upload));
    return daemon.Own(response.buffer());
  };
  return router_->Run({.home = true, .total_bytes = size}, options, attempt);
}

absl::Status Client::Copy(const BufferInfo& from, const BufferInfo& to,
                          const CallOptions& options) const {
  if (from.spec.dtype != to.spec.dtype || from.size_bytes != to.size_bytes) {
    return absl::InvalidArgumentError(absl::StrCat("the source is ", from.spec.ToString(),
                                                   " but the target is ", to.spec.ToString()));
  }
  for (const BufferInfo* buffer : {&from, &to}) GF_RETURN_IF_ERROR(CheckRange(*buffer, 0, 0));
  return RunTransfer(*router_, RangeOf(from, 0, to.size_bytes), RangeOf(to, 0, to.size_bytes),
                     options);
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
  return RunTransfer(*router_, Operand::Bytes(from), RangeOf(to, offset, from.size()), options);
}

absl::Status Client::DownloadRange(const BufferInfo& from, uint64_t offset, std::span<std::byte> to,
                                   const CallOptions& options) const {
  GF_RETURN_IF_ERROR(CheckRange(from, offset, to.size()));
  return RunTransfer(*router_, RangeOf(from, offset, to.size()), Operand::Bytes(to), options);
}

}  // namespace gpuferry
