#include "server/rpc/transfers.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

#include "server/rpc/stream_job.h"

namespace gpuferry::server {
namespace {

constexpr std::array kUploadPayload = {int{v1::UploadRequest::kDataFieldNumber}};

absl::StatusOr<uint64_t> LengthOf(const v1::BufferRange& range, const Buffer& buffer) {
  const uint64_t offset = range.offset_bytes();
  const uint64_t length =
      range.has_size_bytes() ? range.size_bytes() : buffer.size() - std::min(offset, buffer.size());
  GF_RETURN_IF_ERROR(buffer.CheckRange(offset, length));
  return length;
}

// Copies the stream, which starts with `chunk` and must hold exactly `length` bytes.
absl::Status ReceiveInto(StreamJob& job, std::optional<Chunk> chunk, std::byte* to,
                         uint64_t length) {
  uint64_t received = 0;
  for (v1::UploadRequest request; chunk;) {
    if (request.target_case() != v1::UploadRequest::TARGET_NOT_SET) {
      return absl::InvalidArgumentError("only the first message may set `create` or `range`");
    }
    const uint64_t size = chunk->payload(0).remaining();
    if (size > length - received) {
      return absl::InvalidArgumentError(absl::StrCat("the upload is too long: ", length,
                                                     " bytes were declared, but at least ",
                                                     received + size, " were sent"));
    }
    GF_RETURN_IF_ERROR(job.CopyIn(chunk->payload(0), to + received));
    received += size;
    chunk.reset();
    GF_ASSIGN_OR_RETURN(chunk, job.Receive(kUploadPayload, request));
  }
  if (received < length) {
    return absl::InvalidArgumentError(
        absl::StrCat("the upload ended after ", received, " of ", length, " bytes"));
  }
  return job.Settle();
}

absl::StatusOr<BufferInfo> UploadNew(BufferTable& buffers, StreamJob& job, Chunk first,
                                     const v1::ArraySpec& create) {
  GF_ASSIGN_OR_RETURN(const ArraySpec spec, FromProto(create));
  GF_ASSIGN_OR_RETURN(const BufferRef buffer, buffers.Allocate(spec));
  job.Hold(buffer);
  GF_RETURN_IF_ERROR(ReceiveInto(job, std::move(first), buffer->data(), buffer->size()));
  return buffers.Publish(buffer);
}

absl::StatusOr<BufferInfo> UploadRange(BufferTable& buffers, StreamJob& job, Chunk first,
                                       const v1::BufferRange& range) {
  GF_ASSIGN_OR_RETURN(const BufferRef buffer, buffers.OpenForUpload(range.buffer_id()));
  job.Hold(buffer);
  const auto upload = [&]() -> absl::StatusOr<BufferInfo> {
    const uint64_t offset = range.offset_bytes();
    GF_ASSIGN_OR_RETURN(const uint64_t length, LengthOf(range, *buffer));
    GF_RETURN_IF_ERROR(ReceiveInto(job, std::move(first), buffer->data() + offset, length));
    return buffers.FinishUpload(*buffer, offset, length);
  };
  absl::StatusOr<BufferInfo> info = upload();
  if (!info.ok()) buffers.FailUpload(*buffer);
  return info;
}

}  // namespace

absl::Status ServeUpload(Engine& engine, StreamCall& call) {
  StreamJob job(engine, call);
  BufferTable& buffers = engine.buffers();
  v1::UploadRequest header;
  GF_ASSIGN_OR_RETURN(Chunk first, job.ReceiveFirst(kUploadPayload, header));
  BufferInfo info;
  if (header.has_create()) {
    GF_ASSIGN_OR_RETURN(info, UploadNew(buffers, job, std::move(first), header.create()));
    call.OnUndelivered([&buffers, id = info.id] { buffers.Free(id).IgnoreError(); });
  } else if (header.has_range()) {
    GF_ASSIGN_OR_RETURN(info, UploadRange(buffers, job, std::move(first), header.range()));
  } else {
    return absl::InvalidArgumentError("the first message must set `create` or `range`");
  }
  v1::UploadResponse response;
  *response.mutable_buffer() = ToProto(info);
  return job.SendLast(std::move(response));
}

absl::Status ServeDownload(Engine& engine, StreamCall& call) {
  StreamJob job(engine, call);
  v1::DownloadRequest request;
  GF_RETURN_IF_ERROR(job.ReceiveFirst({}, request).status());
  GF_ASSIGN_OR_RETURN(const Buffer* buffer, job.Open(request.range().buffer_id()));
  GF_ASSIGN_OR_RETURN(const uint64_t length, LengthOf(request.range(), *buffer));

  v1::DownloadResponse first;
  *first.mutable_buffer() = ToProto(engine.buffers().Describe(*buffer));
  job.Send(first);
  const Sink sink = job.SendAs(v1::DownloadResponse::kDataFieldNumber);
  const std::byte* from = buffer->data() + request.range().offset_bytes();
  const uint64_t step = engine.pool().slot_bytes();
  for (uint64_t done = 0; done < length; done += step) {
    GF_RETURN_IF_ERROR(job.Throttle());
    GF_RETURN_IF_ERROR(job.CopyOut(from + done, std::min(step, length - done), sink));
  }
  return job.SendLast(v1::DownloadResponse());
}

}  // namespace gpuferry::server
