#include "gpuferry/wire/direct/frame.h"

#include <bit>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "google/protobuf/descriptor.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "gpuferry/wire/chunk_codec.h"
#include "gpuferry/wire/transport.h"

namespace gpuferry {
namespace {

static_assert(std::endian::native == std::endian::little && sizeof(FrameHeader) == 16);

constexpr uint32_t kLastStatusCode = 16;

absl::Status Malformed(const auto&... why) {
  return absl::InvalidArgumentError(absl::StrCat("malformed frame: ", why...));
}

absl::Cord Lines(const Metadata& metadata, std::string text = {}) {
  for (const auto& [name, value] : metadata) absl::StrAppend(&text, name, ":", value, "\n");
  return absl::Cord(std::move(text));
}

uint32_t BytesFieldsOf(const google::protobuf::Descriptor& message) {
  uint32_t fields = 0;
  for (int i = 0; i < message.field_count(); ++i) {
    const google::protobuf::FieldDescriptor& field = *message.field(i);
    if (field.type() == field.TYPE_BYTES && !field.is_repeated() && field.number() < 32)
      fields |= 1U << field.number();
  }
  return fields;
}

}  // namespace

absl::Status FrameHeader::Check() const {
  const uint64_t size = uint64_t{head_bytes} + bulk_bytes;
  if (kind < FrameKind::kGreeting || kind > FrameKind::kBeat)
    return Malformed("there is no kind ", static_cast<uint32_t>(kind));
  if (const uint64_t most = kind == FrameKind::kMessage ? kMaxMessageBytes : kMaxControlBytes;
      size > most) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a message of ", size, " bytes is larger than the limit of ", most));
  }
  if (kind == FrameKind::kMessage && ((detail & 1) != 0 || (detail == 0) != (bulk_bytes == 0) ||
                                      (detail != 0 && bulk_bytes % std::popcount(detail) != 0))) {
    return Malformed(bulk_bytes, " bulk bytes do not divide among the fields ", detail);
  }
  if (kind == FrameKind::kEnd && detail > kLastStatusCode)
    return Malformed("there is no status code ", detail);
  return absl::OkStatus();
}

Frame Frame::Greeting(const Metadata& headers) { return {FrameKind::kGreeting, 0, Lines(headers)}; }

Frame Frame::Call(std::string_view method, const Metadata& headers, absl::Duration timeout) {
  const int64_t ms =
      std::max<int64_t>(absl::ToInt64Milliseconds(absl::Ceil(timeout, absl::Milliseconds(1))), 1);
  return {FrameKind::kCall,
          ms > std::numeric_limits<uint32_t>::max() ? 0 : static_cast<uint32_t>(ms),
          Lines(headers, absl::StrCat(kMethodKey, ":", std::string(method), "\n"))};
}

Frame Frame::Message(const absl::Cord& wire, uint32_t bulk_fields) {
  SplitMessage split = SplitMessage::Of(wire, bulk_fields);
  return {FrameKind::kMessage, split.fields, std::move(split.rest), std::move(split.bulk)};
}

Frame Frame::End(const absl::Status& status, const Metadata& trailers) {
  return {FrameKind::kEnd, static_cast<uint32_t>(status.code()), Lines(trailers),
          absl::Cord(status.message().substr(0, kMaxControlBytes / 2))};
}

absl::StatusOr<Metadata> Frame::metadata() const {
  Metadata metadata;
  const std::string text(head);
  for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    const size_t colon = line.find(':');
    // The line is not shown, since it may be a token.
    if (colon == line.npos) return Malformed("a line of its metadata has no colon");
    metadata.emplace(line.substr(0, colon), line.substr(colon + 1));
  }
  return metadata;
}

absl::Duration Frame::timeout() const {
  return detail == 0 ? absl::InfiniteDuration() : absl::Milliseconds(detail);
}

absl::Cord Frame::message() const { return SplitMessage{head, detail, bulk}.Join(); }

absl::Status Frame::status() const {
  return {static_cast<absl::StatusCode>(detail), std::string(bulk)};
}

BulkFields BulkFields::Of(const std::string& method) {
  const auto* found = v1::Buffer::descriptor()->file()->service(0)->FindMethodByName(method);
  if (found == nullptr) return {};
  return {BytesFieldsOf(*found->input_type()), BytesFieldsOf(*found->output_type())};
}

}  // namespace gpuferry
