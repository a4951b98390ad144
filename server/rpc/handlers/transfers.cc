#include "server/rpc/handlers/transfers.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/text.h"
#include "server/rpc/handlers/stream_job.h"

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
  return job.Drain();
}

absl::StatusOr<BufferInfo> UploadNew(const Caller& call, StreamJob& job, Chunk first,
                                     const v1::UploadRequest& header) {
  GF_ASSIGN_OR_RETURN(const ArraySpec spec, FromProto(header.create()));
  GF_ASSIGN_OR_RETURN(const MemoryKind kind, FromProto(header.kind()));
  BufferTable& buffers = call.engine.buffers();
  GF_ASSIGN_OR_RETURN(const BufferRef buffer, buffers.Allocate(call.account, spec, kind));
  job.Hold(buffer);
  GF_RETURN_IF_ERROR(ReceiveInto(job, std::move(first), buffer->data(), buffer->size()));
  return call.Publish(buffer);
}

absl::StatusOr<BufferInfo> UploadRange(const Caller& call, StreamJob& job, Chunk first,
                                       const v1::BufferRange& range) {
  BufferTable& buffers = call.engine.buffers();
  GF_ASSIGN_OR_RETURN(const BufferRef buffer,
                      buffers.OpenForUpload(call.account, range.buffer_id()));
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

// Returns the length copied.
absl::StatusOr<uint64_t> CopyInto(Job& job, Meters& meters, const v1::BufferRange& range,
                                  const Buffer& target, uint64_t offset) {
  GF_ASSIGN_OR_RETURN(const Buffer* source, job.Open(range.buffer_id()));
  GF_ASSIGN_OR_RETURN(const uint64_t length, LengthOf(range, *source));
  GF_RETURN_IF_ERROR(Annotate(target.CheckRange(offset, length), "target"));
  const Step::Copy copy = {target.data() + offset, source->data() + range.offset_bytes(), length};
  if (OverlapInPart({copy.to, length}, {copy.from, length})) {
    return absl::InvalidArgumentError("the target overlaps part of the source");
  }
  if (copy.to == copy.from) return length;
  GF_RETURN_IF_ERROR(job.Copy(copy, !source->on_host() && target.on_host()));
  GF_RETURN_IF_ERROR(job.Drain());
  if (source->shared()) meters.shared_bytes_in += length;
  if (target.shared()) meters.shared_bytes_out += length;
  return length;
}

}  // namespace

absl::Status ServeUpload(const CallInfo& call, MessageStream& stream) {
  StreamJob job(call, stream);
  v1::UploadRequest header;
  GF_ASSIGN_OR_RETURN(Chunk first, job.ReceiveFirst(kUploadPayload, header));
  BufferInfo info;
  if (header.has_create()) {
    GF_ASSIGN_OR_RETURN(info, UploadNew(call, job, std::move(first), header));
    stream.OnUndelivered([&buffers = call.engine.buffers(), &account = call.account, id = info.id] {
      buffers.Free(account, id).IgnoreError();
    });
  } else if (header.has_range()) {
    GF_ASSIGN_OR_RETURN(info, UploadRange(call, job, std::move(first), header.range()));
  } else {
    return absl::InvalidArgumentError("the first message must set `create` or `range`");
  }
  v1::UploadResponse response;
  *response.mutable_buffer() = ToProto(info);
  return job.SendLast(std::move(response));
}

absl::Status ServeDownload(const CallInfo& call, MessageStream& stream) {
  StreamJob job(call, stream);
  v1::DownloadRequest request;
  GF_RETURN_IF_ERROR(job.ReceiveFirst({}, request).status());
  GF_ASSIGN_OR_RETURN(const Buffer* buffer, job.Open(request.range().buffer_id()));
  GF_ASSIGN_OR_RETURN(const uint64_t length, LengthOf(request.range(), *buffer));

  v1::DownloadResponse first;
  *first.mutable_buffer() = ToProto(call.engine.buffers().Describe(*buffer));
  job.Send(first);
  const Sink sink = job.SendAs(v1::DownloadResponse::kDataFieldNumber);
  const std::byte* from = buffer->data() + request.range().offset_bytes();
  const uint64_t step = call.engine.pool().slot_bytes();
  for (uint64_t done = 0; done < length; done += step) {
    GF_RETURN_IF_ERROR(job.Throttle());
    GF_RETURN_IF_ERROR(job.CopyOut(from + done, std::min(step, length - done), sink));
  }
  return job.SendLast(v1::DownloadResponse());
}

absl::Status ServeCopy(const CallInfo& call, const v1::CopyRequest& request,
                       v1::CopyResponse& response) {
  Job job(call);
  BufferTable& buffers = call.engine.buffers();
  GF_ASSIGN_OR_RETURN(const BufferRef target,
                      buffers.OpenForUpload(call.account, request.target().buffer_id()));
  const uint64_t offset = request.target().offset_bytes();
  const absl::StatusOr<uint64_t> length =
      CopyInto(job, call.engine.meters(), request.source(), job.Hold(target), offset);
  absl::Status status =
      length.ok() ? buffers.FinishUpload(*target, offset, *length).status() : length.status();
  if (!status.ok()) buffers.FailUpload(*target);
  *response.mutable_timing() = ToProto(job.timing());
  return status;
}

}  // namespace gpuferry::server
