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

absl::StatusOr<Operand> Operand::Resolve(Job& job, const v1::Operand& proto) {
  if (!proto.floats().empty() + !proto.doubles().empty() + !proto.raw().empty() +
          !proto.buffer_id().empty() >
      1) {
    return absl::InvalidArgumentError("set only one of `floats`, `doubles`, `raw` and `buffer_id`");
  }
  if (proto.buffer_id().empty()) return ResolveInline(proto);
  if (proto.dtype() != v1::DTYPE_UNSPECIFIED || !proto.shape().empty() || proto.zero_dim()) {
    return absl::InvalidArgumentError("a buffer brings its own dtype and shape; leave them out");
  }
  GF_ASSIGN_OR_RETURN(const Buffer* buffer, job.Open(proto.buffer_id()));
  return Operand{.spec = buffer->spec, .resident = buffer->data()};
}

Source Operand::AsSource() { return {SizeOf(spec.dtype), values ? &*values : nullptr, resident}; }

absl::StatusOr<Target> Result::Create(v1::ResultForm form, const ArraySpec& spec) {
  if (form == v1::RESULT_FORM_NUMBERS || form == v1::RESULT_FORM_RAW) {
    return CreateInline(form, spec);
  }
  if (form != v1::RESULT_FORM_NEW_BUFFER) {
    return absl::InvalidArgumentError(absl::StrCat("unknown result form ", static_cast<int>(form)));
  }
  GF_ASSIGN_OR_RETURN(created_, engine_.buffers().Allocate(spec));
  return Target{.element_size = SizeOf(spec.dtype), .resident = job_.Hold(created_).data()};
}

Target Result::Reuse(const Buffer& buffer) {
  reused_ = &buffer;
  return {.element_size = SizeOf(buffer.spec.dtype), .resident = buffer.data()};
}

absl::StatusOr<Target> Result::CreateInline(v1::ResultForm form, const ArraySpec& spec) {
  GF_ASSIGN_OR_RETURN(const uint64_t size, spec.SizeBytes());
  if (size > kMaxInlineResultBytes) {
    return absl::OutOfRangeError(absl::StrCat("the result has ", size, " bytes, but only ",
                                              kMaxInlineResultBytes,
                                              " fit in a reply; ask for a buffer and download it"));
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
  if (!created_ && reused_ == nullptr) return std::nullopt;
  BufferInfo info =
      created_ ? engine_.buffers().Publish(created_) : engine_.buffers().Describe(*reused_);
  proto_.set_buffer_id(info.id);
  return info;
}

}  // namespace gpuferry::server
