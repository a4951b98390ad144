#include "gpuferry/wire/chunk_codec.h"

#include <algorithm>
#include <array>
#include <bit>
#include <deque>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl.h"

namespace gpuferry {
namespace {

namespace io = google::protobuf::io;

enum WireType { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kFixed32 = 5 };

// Protobuf's parser reads no longer ones, though its coded stream does.
constexpr int kMaxTagOrLengthBytes = 5;
// A shorter message is copied in less time than it takes to split.
constexpr size_t kMinBulkBytes = 16 << 10;

// A cord as protobuf's input. Debian's Protobuf has no CordInputStream.
struct Pieces {
  explicit Pieces(const absl::Cord& cord)
      : streams(Open(cord)), whole(streams.data(), static_cast<int>(streams.size())) {}

  std::vector<io::ZeroCopyInputStream*> Open(const absl::Cord& cord) {
    std::vector<io::ZeroCopyInputStream*> opened;
    for (const absl::string_view piece : cord.Chunks())
      opened.push_back(&arrays.emplace_back(piece.data(), static_cast<int>(piece.size())));
    return opened;
  }

  std::deque<io::ArrayInputStream> arrays;
  std::vector<io::ZeroCopyInputStream*> streams;
  io::ConcatenatingInputStream whole;
};

struct Field {
  uint32_t tag;
  int head_size;  // of the tag, and of the varint after it, if any
  uint64_t body_size;
};

std::optional<uint64_t> ReadTagOrLength(io::CodedInputStream& in) {
  const int start = in.CurrentPosition();
  uint64_t value = 0;
  if (!in.ReadVarint64(&value) || in.CurrentPosition() - start > kMaxTagOrLengthBytes)
    return std::nullopt;
  return value;
}

std::optional<uint64_t> ReadBodySize(uint32_t tag, io::CodedInputStream& in) {
  switch (uint64_t value = 0; tag & 7) {
    case kVarint:
      return in.ReadVarint64(&value) ? std::optional<uint64_t>(0) : std::nullopt;
    case kFixed64:
      return 8;
    case kLengthDelimited:
      return ReadTagOrLength(in);
    case kFixed32:
      return 4;
    default:  // Groups do not exist in proto3.
      return std::nullopt;
  }
}

std::optional<Field> SkipField(io::CodedInputStream& in, uint64_t bytes_left) {
  const int start = in.CurrentPosition();
  const std::optional<uint32_t> tag = ReadTagOrLength(in);  // Protobuf drops the higher bits too.
  const std::optional<uint64_t> size = tag ? ReadBodySize(*tag, in) : std::nullopt;
  const int head_size = in.CurrentPosition() - start;
  if (!size || *size > bytes_left || !in.Skip(static_cast<int>(*size))) return std::nullopt;
  return Field{*tag, head_size, *size};
}

absl::Status Malformed(const google::protobuf::MessageLite& message) {
  return absl::InvalidArgumentError(
      absl::StrCat("the message is not a valid ", message.GetTypeName()));
}

}  // namespace

absl::Cord AsField(int number, absl::Cord payload) {
  std::array<uint8_t, 16> head;
  uint8_t* end =
      io::CodedOutputStream::WriteTagToArray(number << 3 | kLengthDelimited, head.data());
  end = io::CodedOutputStream::WriteVarint64ToArray(payload.size(), end);
  payload.Prepend(AsChars(std::as_bytes(std::span(head.data(), end))));
  return payload;
}

absl::Status Parse(const absl::Cord& wire, google::protobuf::MessageLite& message) {
  Pieces pieces(wire);
  return message.ParseFromZeroCopyStream(&pieces.whole) ? absl::OkStatus() : Malformed(message);
}

SplitMessage SplitMessage::Of(const absl::Cord& wire, uint32_t candidates) {
  if (candidates == 0 || wire.size() < kMinBulkBytes) return {wire};
  Pieces pieces(wire);
  io::CodedInputStream in(&pieces.whole);
  SplitMessage split;
  for (uint64_t at = 0; at < wire.size(); at = in.CurrentPosition()) {
    const std::optional<Field> field = SkipField(in, wire.size() - at);
    if (!field) return {wire};
    const uint32_t number = field->tag >> 3;
    const uint32_t bit = number < 32 && (field->tag & 7) == kLengthDelimited ? 1U << number : 0;
    if ((bit & candidates) == 0) {
      split.rest.Append(wire.Subcord(at, field->head_size + field->body_size));
    } else if (bit > split.fields && field->body_size > 0 &&
               field->body_size * std::popcount(split.fields) == split.bulk.size()) {
      split.fields |= bit;
      split.bulk.Append(wire.Subcord(at + field->head_size, field->body_size));
    } else {
      return {wire};
    }
  }
  return split;
}

absl::Cord SplitMessage::Join() const {
  absl::Cord wire = rest;
  const size_t each = fields == 0 ? 0 : bulk.size() / std::popcount(fields);
  size_t at = 0;
  for (uint32_t left = fields; left != 0; left &= left - 1, at += each)
    wire.Append(AsField(std::countr_zero(left), bulk.Subcord(at, each)));
  return wire;
}

absl::StatusOr<Chunk> Chunk::Parse(const absl::Cord& wire, std::span<const int> payload_fields,
                                   google::protobuf::MessageLite& message) {
  Chunk chunk;
  chunk.wire_ = std::make_unique<absl::Cord>(wire);
  chunk.payloads_.resize(payload_fields.size());
  ByteReader bytes;
  for (const absl::string_view piece : chunk.wire_->Chunks())
    bytes.Append(std::as_bytes(std::span(piece)));
  Pieces pieces(*chunk.wire_);
  io::CodedInputStream in(&pieces.whole);

  std::string others;  // every field but the payloads, for protobuf to parse
  while (bytes.remaining() > 0) {
    const std::optional<Field> field = SkipField(in, bytes.remaining());
    if (!field) return Malformed(message);
    const auto wanted = std::ranges::find(payload_fields, static_cast<int>(field->tag >> 3));
    if ((field->tag & 7) == kLengthDelimited && wanted != payload_fields.end()) {
      bytes.Take(field->head_size);
      // As in protobuf, the last occurrence wins.
      chunk.payloads_[wanted - payload_fields.begin()] = bytes.Take(field->body_size);
    } else {
      const uint64_t size = field->head_size + field->body_size;
      others.resize(others.size() + size);
      bytes.Read(std::as_writable_bytes(std::span(others).last(size)));
    }
  }
  if (!message.ParseFromString(others)) return Malformed(message);
  return chunk;
}

}  // namespace gpuferry
