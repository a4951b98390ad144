#include "server/rpc/handlers/compute/result.h"

#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/conversions.h"
#include "gpuferry/wire/transport.h"
#include "server/rpc/handlers/compute/number_lists.h"

namespace gpuferry::server {

OutputBuffer::~OutputBuffer() {
  if (unfinished_) caller_.engine.buffers().FailUpload(*unfinished_);
}

absl::StatusOr<const Buffer*> OutputBuffer::Open(std::string_view buffer_id) {
  GF_ASSIGN_OR_RETURN(unfinished_,
                      caller_.engine.buffers().OpenForUpload(caller_.account, buffer_id));
  return &job_.Hold(unfinished_);
}

absl::StatusOr<Resident> OutputBuffer::OpenWhole(std::string_view buffer_id) {
  GF_ASSIGN_OR_RETURN(const Buffer* buffer, Open(buffer_id));
  return Resident::Whole(*buffer);
}

absl::StatusOr<Resident> OutputBuffer::OpenPart(const v1::BufferView& view) {
  GF_ASSIGN_OR_RETURN(const Buffer* buffer, Open(view.buffer_id()));
  return Resident::Part(*buffer, view);
}

absl::StatusOr<BufferInfo> OutputBuffer::Finish(const Resident& written) {
  absl::StatusOr<BufferInfo> info = caller_.engine.buffers().FinishUpload(
      *written.buffer, written.offset(), written.bytes.size());
  if (info.ok()) unfinished_.reset();
  return info;
}

absl::StatusOr<Target> Result::Prepare(v1::ResultForm form, const ArraySpec& spec) {
  if (output_) return output_->AsTarget();
  if (form == v1::RESULT_FORM_NUMBERS || form == v1::RESULT_FORM_RAW) {
    return PrepareInline(form, spec);
  }
  if (form != v1::RESULT_FORM_NEW_BUFFER) {
    return absl::InvalidArgumentError(absl::StrCat("unknown result form ", static_cast<int>(form)));
  }
  GF_ASSIGN_OR_RETURN(created_, caller_.engine.buffers().Allocate(caller_.account, spec));
  return ToMemory{SizeOf(spec.dtype), job_.Hold(created_).data()};
}

absl::StatusOr<Target> Result::PrepareInline(v1::ResultForm form, const ArraySpec& spec) {
  const bool raw = form == v1::RESULT_FORM_RAW;
  GF_ASSIGN_OR_RETURN(uint64_t size, spec.SizeBytes());
  if (!raw && size <= kMaxInlineResultBytes)
    size = spec.ElementCount() * ListBytesPerElement(spec.dtype);
  if (size > kMaxInlineResultBytes) {
    return absl::OutOfRangeError(absl::StrCat("the result has ", size, " bytes, but only ",
                                              kMaxInlineResultBytes,
                                              " fit in a reply; ask for a buffer and download it"));
  }
  SetShape(spec.shape, proto_);
  if (raw || size == 0 || !CheckFmaDtype(spec.dtype).ok()) proto_.set_dtype(ToProto(spec.dtype));
  if (raw) proto_.mutable_raw()->reserve(size);
  sink_ = [this, raw, dtype = spec.dtype](std::span<const std::byte> bytes, Slot&) {
    if (!raw) return AppendToList(dtype, bytes, proto_);
    proto_.mutable_raw()->append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  return ToSink{SizeOf(spec.dtype), &sink_};
}

absl::StatusOr<std::optional<BufferInfo>> Result::Commit() {
  if (created_) {
    GF_RETURN_IF_ERROR(caller_.interrupt());  // Nobody would learn the id.
    proto_.set_buffer_id(created_->id);
    return caller_.engine.buffers().Publish(created_);
  }
  if (!output_) return std::nullopt;
  GF_ASSIGN_OR_RETURN(BufferInfo info, buffer_.Finish(*output_));
  if (output_->spec == info.spec) {
    proto_.set_buffer_id(info.id);
  } else {
    v1::BufferView& view = *proto_.mutable_view();
    view.set_buffer_id(info.id);
    view.set_offset_bytes(output_->offset());
    *view.mutable_spec() = ToProto(output_->spec);
  }
  return info;
}

}  // namespace gpuferry::server
