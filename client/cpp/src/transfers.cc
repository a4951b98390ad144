#include "client/cpp/src/checks.h"
#include "client/cpp/src/receiver.h"
#include "client/cpp/src/sender.h"
#include "client/cpp/src/session.h"
#include "gpuferry/client.h"
#include "gpuferry/wire.h"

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
  GF_RETURN_IF_ERROR(call.Stream(std::ref(sender), [&](const grpc::ByteBuffer& wire) {
    return Chunk::Parse(wire, {}, response).status();
  }));
  operation.AddTiming(response.timing());
  return FromProto(response.buffer());
}

}  // namespace

absl::StatusOr<Buffer> Client::Upload(const Input& from, const CallOptions& options) const {
  GF_RETURN_IF_ERROR(CheckHostArray(from));
  if (from.bytes.size() <= Sender::kChunkBytes) {
    Operation operation(options, from.bytes.size());
    v1::UploadRequest header;
    *header.mutable_create() = ToProto(from.spec);
    absl::StatusOr<BufferInfo> info;
    GF_RETURN_IF_ERROR(operation.Finish(operation.RunWhenAdmitted([&] {
      info = UploadStripe(*session_, operation, header, from.bytes);
      return info.status();
    })));
    return Buffer(session_, *std::move(info));
  }
  GF_ASSIGN_OR_RETURN(BufferInfo info,
                      session_->CreateBuffer(from.spec, /*pending=*/true, options));
  info.pending = false;
  Buffer buffer(session_, std::move(info));
  GF_RETURN_IF_ERROR(UploadRange(from.bytes, buffer, 0, options));
  return buffer;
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
  Operation operation(options, from.size());
  const auto stripe = [&](uint64_t start, uint64_t size) {
    v1::UploadRequest header;
    *header.mutable_range() = MakeRange(to.id, offset + start, size);
    return UploadStripe(*session_, operation, header, from.subspan(start, size)).status();
  };
  return operation.Finish(operation.RunStripes(from.size(), session_->max_stripes(), stripe));
}

absl::Status Client::DownloadRange(const BufferInfo& from, uint64_t offset, std::span<std::byte> to,
                                   const CallOptions& options) const {
  GF_RETURN_IF_ERROR(CheckRange(from, offset, to.size()));
  Operation operation(options, to.size());
  const auto stripe = [&](uint64_t start, uint64_t size) {
    v1::DownloadRequest request;
    *request.mutable_range() = MakeRange(from.id, offset + start, size);
    Receiver<v1::DownloadResponse> receiver(operation, to.subspan(start, size));
    GF_RETURN_IF_ERROR(
        Call(session_->connections(), operation, "Download").Stream(request, std::ref(receiver)));
    return receiver.CheckComplete();
  };
  return operation.Finish(operation.RunStripes(to.size(), session_->max_stripes(), stripe));
}

}  // namespace gpuferry
