#include "server/rpc/handlers/compute/operands.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "gpuferry/wire/conversions.h"
#include "server/rpc/handlers/compute/number_lists.h"

namespace gpuferry::server {
namespace {

absl::StatusOr<Operand> ResolveInline(const v1::Operand& proto) {
  std::optional<Dtype> dtype;
  if (proto.dtype() != v1::DTYPE_UNSPECIFIED || !proto.raw().empty()) {
    GF_ASSIGN_OR_RETURN(dtype, FromProto(proto.dtype()));
  }
  std::shared_ptr<const std::string> listed;
  if (CountLists(proto) > 0) {
    GF_ASSIGN_OR_RETURN(Elements elements, ReadList(proto, dtype));
    dtype = elements.dtype;
    listed = std::make_shared<std::string>(std::move(elements.bytes));
  }
  const auto bytes = std::as_bytes(std::span(listed ? *listed : proto.raw()));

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
  return Operand{std::move(spec), dtype.has_value(), ByteReader(bytes), std::move(listed)};
}

}  // namespace

Resident Resident::Whole(const Buffer& buffer) {
  return {&buffer, buffer.spec, {buffer.data(), buffer.size()}};
}

absl::StatusOr<Resident> Resident::Part(const Buffer& buffer, uint64_t offset, ArraySpec spec) {
  GF_ASSIGN_OR_RETURN(const uint64_t size, spec.SizeBytes());
  if (offset % SizeOf(spec.dtype) != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("offset ", offset, " is not a multiple of ", SizeOf(spec.dtype)));
  }
  GF_RETURN_IF_ERROR(buffer.CheckRange(offset, size));
  return Resident{&buffer, std::move(spec), {buffer.data() + offset, size}};
}

absl::StatusOr<Resident> Resident::Part(const Buffer& buffer, const v1::BufferView& view) {
  GF_ASSIGN_OR_RETURN(ArraySpec spec, FromProto(view.spec()));
  return Part(buffer, view.offset_bytes(), std::move(spec));
}

absl::Status Resident::CheckApart(std::string_view name, const Resident& operand) const {
  if (!OverlapInPart(operand.bytes, bytes)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the output overlaps part of ", name));
}

absl::StatusOr<Operand> Operand::Resolve(Job& job, const v1::Operand& proto) {
  if (CountLists(proto) + !proto.raw().empty() + !proto.buffer_id().empty() + proto.has_view() >
      1) {
    return absl::InvalidArgumentError(
        "set only one of `floats`, `doubles`, `ints`, `uints`, `bools`, `raw`, `buffer_id` and "
        "`view`");
  }
  if (proto.buffer_id().empty() && !proto.has_view()) return ResolveInline(proto);
  if (proto.dtype() != v1::DTYPE_UNSPECIFIED || !proto.shape().empty() || proto.zero_dim()) {
    return absl::InvalidArgumentError("a buffer brings its own dtype and shape; leave them out");
  }
  GF_ASSIGN_OR_RETURN(const Buffer* buffer,
                      job.Open(proto.has_view() ? proto.view().buffer_id() : proto.buffer_id()));
  GF_ASSIGN_OR_RETURN(const Resident resident, proto.has_view()
                                                   ? Resident::Part(*buffer, proto.view())
                                                   : Resident::Whole(*buffer));
  return Operand{.spec = resident.spec, .resident = resident};
}

Source Operand::AsSource() {
  return resident ? resident->AsSource() : Source{SizeOf(spec.dtype), &*values};
}

absl::StatusOr<Number> Operand::Read(Job& job) {
  if (!resident) return Number::Read(spec.dtype, values->Next(SizeOf(spec.dtype)).data());
  if (resident->buffer->on_host()) return Number::Read(spec.dtype, resident->bytes.data());
  std::optional<Number> number;
  const Sink sink = [&](std::span<const std::byte> bytes, Slot&) {
    number = Number::Read(spec.dtype, bytes.data());
  };
  GF_RETURN_IF_ERROR(job.CopyOut(resident->bytes.data(), resident->bytes.size(), sink));
  GF_RETURN_IF_ERROR(job.Drain());
  return *number;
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
  return all;
}

bool Operands::AreFlat() const {
  const Shape* common = nullptr;
  for (const auto& [name, operand] : by_name) {
    if (IsComplex(operand.spec.dtype)) return false;
    if (operand.spec.shape.empty()) continue;
    if (common != nullptr && *common != operand.spec.shape) return false;
    common = &operand.spec.shape;
  }
  return true;
}

absl::Status Operands::Broadcast(Job& job, bool elsewhere) {
  const auto is_scalar = [](const auto& entry) { return entry.second.spec.shape.empty(); };
  if (elsewhere || !std::ranges::all_of(by_name, is_scalar)) {
    for (auto& [name, operand] : by_name) {
      if (!operand.spec.shape.empty()) continue;
      GF_RETURN_IF_ERROR(CheckExpressionDtype(Quote(name), operand.spec.dtype));
      GF_ASSIGN_OR_RETURN(const Number number, operand.Read(job));
      scope.scalars.emplace(name, Value::Of(number));
    }
    std::erase_if(by_name, is_scalar);
  }
  for (const auto& [name, operand] : by_name) {
    const auto& [first_name, first] = *by_name.begin();
    GF_RETURN_IF_ERROR(CheckSameShape(first_name, first.spec.shape, name, operand.spec.shape));
    shape = first.spec.shape;
    scope.arrays.emplace(name, operand.spec.dtype);
  }
  return absl::OkStatus();
}

absl::Status Operands::CheckApartFrom(const Resident& output) const {
  for (const auto& [name, operand] : by_name) {
    if (operand.resident) GF_RETURN_IF_ERROR(output.CheckApart(name, *operand.resident));
  }
  return absl::OkStatus();
}

}  // namespace gpuferry::server
