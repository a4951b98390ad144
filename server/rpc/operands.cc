#include "server/rpc/operands.h"

#include <cstring>

#include "absl/strings/str_cat.h"

#include "gpuferry/status_macros.h"
#include "gpuferry/text.h"
#include "gpuferry/transport.h"
#include "gpuferry/wire.h"

namespace gpuferry::server {
namespace {

template <typename Container>
std::span<const std::byte> BytesOf(const Container& values) {
  return std::as_bytes(std::span(values.data(), values.size()));
}

template <typename T>
std::byte* Resize(google::protobuf::RepeatedField<T>& values, uint64_t size) {
  values.resize(static_cast<int>(size / sizeof(T)));
  return reinterpret_cast<std::byte*>(values.mutable_data());
}

absl::StatusOr<Operand> ResolveInline(const v1::Operand& proto) {
  std::span<const std::byte> bytes = BytesOf(proto.raw());
  std::optional<Dtype> dtype;
  if (!proto.floats().empty()) {
    bytes = BytesOf(proto.floats());
    dtype = Dtype::kFloat32;
  } else if (!proto.doubles().empty()) {
    bytes = BytesOf(proto.doubles());
    dtype = Dtype::kFloat64;
  }
  if (proto.dtype() != v1::DTYPE_UNSPECIFIED || !proto.raw().empty()) {
    GF_ASSIGN_OR_RETURN(const Dtype named, FromProto(proto.dtype()));
    if (dtype.value_or(named) != named) {
      return absl::InvalidArgumentError(
          absl::StrCat("its values are ", NameOf(*dtype), " but its dtype is ", NameOf(named)));
    }
    dtype = named;
  }

  ArraySpec spec = {dtype.value_or(Dtype::kFloat32), {proto.shape().begin(), proto.shape().end()}};
  if (proto.zero_dim() && !spec.shape.empty()) {
    return absl::InvalidArgumentError("it sets both `zero_dim` and `shape`");
  }
  if (bytes.size() % SizeOf(spec.dtype) != 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        bytes.size(), " bytes are not a whole number of ", NameOf(spec.dtype), " elements"));
  }
  const uint64_t count = bytes.size() / SizeOf(spec.dtype);
  if (!proto.zero_dim() && spec.shape.empty()) spec.shape = {count};
  GF_ASSIGN_OR_RETURN(const uint64_t size, spec.SizeBytes());
  if (size != bytes.size()) {
    return absl::InvalidArgumentError(absl::StrCat("the shape ", FormatShape(spec.shape), " needs ",
                                                   size / SizeOf(spec.dtype), " values, not ",
                                                   count));
  }
  return Operand{.spec = std::move(spec), .typed = dtype.has_value(), .values = ByteReader(bytes)};
}

}  // namespace

absl::StatusOr<Resident> Resident::Whole(Job& job, std::string_view buffer_id) {
  GF_ASSIGN_OR_RETURN(const Buffer* buffer, job.Open(buffer_id));
  return Resident{buffer, buffer->spec, {buffer->data(), buffer->size()}};
}

absl::StatusOr<Resident> Resident::Part(Job& job, std::string_view buffer_id, uint64_t offset,
                                        ArraySpec spec) {
  GF_ASSIGN_OR_RETURN(const uint64_t size, spec.SizeBytes());
  GF_ASSIGN_OR_RETURN(const Buffer* buffer, job.Open(buffer_id));
  if (offset % SizeOf(spec.dtype) != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("offset ", offset, " is not a multiple of ", SizeOf(spec.dtype)));
  }
  GF_RETURN_IF_ERROR(buffer->CheckRange(offset, size));
  return Resident{buffer, std::move(spec), {buffer->data() + offset, size}};
}

absl::StatusOr<Resident> Resident::Part(Job& job, const v1::BufferView& view) {
  GF_ASSIGN_OR_RETURN(ArraySpec spec, FromProto(view.spec()));
  return Part(job, view.buffer_id(), view.offset_bytes(), std::move(spec));
}

absl::Status Resident::CheckApart(std::string_view name, const Resident& operand) const {
  if (!OverlapInPart(operand.bytes, bytes)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the output overlaps part of ", name));
}

absl::StatusOr<Operand> Operand::Resolve(Job& job, const v1::Operand& proto) {
  if (!proto.floats().empty() + !proto.doubles().empty() + !proto.raw().empty() +
          !proto.buffer_id().empty() + proto.has_view() >
      1) {
    return absl::InvalidArgumentError(
        "set only one of `floats`, `doubles`, `raw`, `buffer_id` and `view`");
  }
  if (proto.buffer_id().empty() && !proto.has_view()) return ResolveInline(proto);
  if (proto.dtype() != v1::DTYPE_UNSPECIFIED || !proto.shape().empty() || proto.zero_dim()) {
    return absl::InvalidArgumentError("a buffer brings its own dtype and shape; leave them out");
  }
  GF_ASSIGN_OR_RETURN(const Resident resident, proto.has_view()
                                                   ? Resident::Part(job, proto.view())
                                                   : Resident::Whole(job, proto.buffer_id()));
  return Operand{.spec = resident.spec, .resident = resident};
}

Source Operand::AsSource() {
  return resident ? resident->AsSource() : Source{SizeOf(spec.dtype), &*values};
}

absl::StatusOr<Operands> Operands::Resolve(
    Job& job, const google::protobuf::Map<std::string, v1::Operand>& protos) {
  if (protos.size() > kMaxArrays) {
    return absl::InvalidArgumentError(
        absl::StrCat("an expression takes up to ", kMaxArrays, " arrays"));
  }
  Operands all;
  for (const auto& [name, proto] : protos) {
    absl::StatusOr<Operand> operand = Operand::Resolve(job, proto);
    if (!operand.ok()) return Annotate(operand.status(), "operand " + Quote(name));
    all.by_name.emplace(name, *std::move(operand));
  }
  for (const auto& [name, operand] : all.by_name) {
    const auto& [first_name, first] = *all.by_name.begin();
    GF_RETURN_IF_ERROR(CheckSameShape(first_name, first.spec.shape, name, operand.spec.shape));
    all.shape = first.spec.shape;
  }
  return all;
}

absl::Status Operands::CheckApartFrom(const Resident& output) const {
  for (const auto& [name, operand] : by_name) {
    if (operand.resident) GF_RETURN_IF_ERROR(output.CheckApart(name, *operand.resident));
  }
  return absl::OkStatus();
}

absl::StatusOr<Target> Result::Create(v1::ResultForm form, const ArraySpec& spec) {
  if (form == v1::RESULT_FORM_NUMBERS || form == v1::RESULT_FORM_RAW) {
    return CreateInline(form, spec);
  }
  if (form != v1::RESULT_FORM_NEW_BUFFER) {
    return absl::InvalidArgumentError(absl::StrCat("unknown result form ", static_cast<int>(form)));
  }
  GF_ASSIGN_OR_RETURN(created_, caller_.engine.buffers().Allocate(caller_.account, spec));
  return Target{.element_size = SizeOf(spec.dtype), .resident = job_.Hold(created_).data()};
}

Target Result::Reuse(const Resident& output) {
  reused_ = output;
  return output.AsTarget();
}

absl::StatusOr<Target> Result::CreateInline(v1::ResultForm form, const ArraySpec& spec) {
  GF_ASSIGN_OR_RETURN(const uint64_t size, spec.SizeBytes());
  if (size > kMaxInlineResultBytes) {
    return absl::OutOfRangeError(absl::StrCat("the result has ", size, " bytes, but only ",
                                              kMaxInlineResultBytes,
                                              " fit in a reply; ask for a buffer and download it"));
  }
  if (form == v1::RESULT_FORM_NUMBERS && !CheckFmaDtype(spec.dtype).ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the result is ", NameOf(spec.dtype), ", which can only come back raw"));
  }
  SetShape(spec.shape, proto_);
  if (form == v1::RESULT_FORM_RAW || size == 0) proto_.set_dtype(ToProto(spec.dtype));
  std::byte* next = nullptr;
  if (form == v1::RESULT_FORM_RAW) {
    proto_.mutable_raw()->resize(size);
    next = reinterpret_cast<std::byte*>(proto_.mutable_raw()->data());
  } else if (spec.dtype == Dtype::kFloat32) {
    next = Resize(*proto_.mutable_floats(), size);
  } else {
    next = Resize(*proto_.mutable_doubles(), size);
  }
  sink_ = [next](std::span<const std::byte> bytes, Slot&) mutable {
    std::memcpy(next, bytes.data(), bytes.size());
    next += bytes.size();
  };
  return Target{.element_size = SizeOf(spec.dtype), .sink = &sink_};
}

std::optional<BufferInfo> Result::Commit() {
  if (!created_ && !reused_) return std::nullopt;
  BufferInfo info = created_ ? caller_.engine.buffers().Publish(created_)
                             : caller_.engine.buffers().Describe(*reused_->buffer);
  if (created_ || reused_->spec == info.spec) {
    proto_.set_buffer_id(info.id);
  } else {
    v1::BufferView& view = *proto_.mutable_view();
    view.set_buffer_id(info.id);
    view.set_offset_bytes(reused_->bytes.data() - reused_->buffer->data());
    *view.mutable_spec() = ToProto(reused_->spec);
  }
  return info;
}

}  // namespace gpuferry::server
