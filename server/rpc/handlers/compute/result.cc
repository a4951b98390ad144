#include "server/rpc/handlers/compute/result.h"

#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/conversions.h"
#include "gpuferry/wire/transport.h"
#include "server/rpc/handlers/compute/number_lists.h"

namespace gpuferry::server {

absl::StatusOr<v1::ResultForm> ChooseForm(v1::ResultForm asked, const ArraySpec& spec,
                                          uint64_t& room) {
  if (!v1::ResultForm_IsValid(asked))
    return absl::InvalidArgumentError(
        absl::StrCat("unknown result form ", static_cast<int>(asked)));
  GF_ASSIGN_OR_RETURN(uint64_t size, spec.SizeBytes());
  if (asked == v1::RESULT_FORM_NEW_BUFFER ||
      (asked == v1::RESULT_FORM_NEW_BUFFER_UNLESS_0D && !spec.shape.empty()) ||
      (asked == v1::RESULT_FORM_RAW_OR_NEW_BUFFER && size > room))
    return v1::RESULT_FORM_NEW_BUFFER;
  const bool numbers = asked == v1::RESULT_FORM_NUMBERS ||
                       (asked == v1::RESULT_FORM_UNSPECIFIED && CheckFmaDtype(spec.dtype).ok());
  if (numbers && IsComplex(spec.dtype))
    return absl::InvalidArgumentError(
        "no list of numbers takes a complex result; ask for raw bytes");
  if (numbers && size <= room) size = spec.ElementCount() * ListBytesPerElement(spec.dtype);
  if (size > room) {
    return absl::OutOfRangeError(absl::StrCat("the result has ", size, " bytes, but only ", room,
                                              " fit in a reply; ask for a buffer and download it"));
  }
  room -= size;
  return numbers ? v1::RESULT_FORM_NUMBERS : v1::RESULT_FORM_RAW;
}

Sink InlineSink(v1::ResultForm form, const ArraySpec& spec, v1::Operand& proto) {
  const bool raw = form == v1::RESULT_FORM_RAW;
  const uint64_t count = spec.ElementCount();
  SetShape(spec.shape, proto);
  if (raw || count == 0 || !CheckFmaDtype(spec.dtype).ok()) proto.set_dtype(ToProto(spec.dtype));
  if (raw) proto.mutable_raw()->reserve(count * SizeOf(spec.dtype));
  return [&proto, raw, dtype = spec.dtype](std::span<const std::byte> bytes, Slot&) {
    if (!raw) return AppendToList(dtype, bytes, proto);
    proto.mutable_raw()->append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
}

absl::Status CheckOutput(const ArraySpec& result, const ArraySpec& output) {
  if (result == output) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the result is ", result.ToString(), " but the output is ", output.ToString()));
}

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
  uint64_t room = kMaxInlineResultBytes;
  GF_ASSIGN_OR_RETURN(form, ChooseForm(form, spec, room));
  if (form != v1::RESULT_FORM_NEW_BUFFER) {
    sink_ = InlineSink(form, spec, proto_);
    return ToSink{SizeOf(spec.dtype), &sink_};
  }
  // The job writes all of it, or else it is never published.
  GF_ASSIGN_OR_RETURN(const uint64_t size, spec.SizeBytes());
  GF_ASSIGN_OR_RETURN(Allocation memory, caller_.engine.allocator().Allocate(
                                             caller_.account, Placement::kUncleared, size));
  GF_ASSIGN_OR_RETURN(created_, caller_.engine.buffers().Adopt(caller_.account, spec, memory));
  return ToMemory{SizeOf(spec.dtype), job_.Hold(created_).data()};
}

absl::StatusOr<std::optional<BufferInfo>> Result::Commit() {
  if (created_) {
    GF_RETURN_IF_ERROR(caller_.interrupt());  // Nobody would learn the id.
    proto_.set_buffer_id(created_->id);
    return caller_.Publish(created_);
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
