#include "gpuferry/wire/chunk_codec.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"

namespace gpuferry {
namespace {

enum WireType { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kFixed32 = 5 };

// The longest varints that protobuf reads.
constexpr int kMaxValueBytes = 10;
constexpr int kMaxTagOrLengthBytes = 5;

void AppendVarint(uint64_t value, std::string& out) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

std::string FieldPrefix(int field, uint64_t length) {
  std::string prefix;
  AppendVarint(static_cast<uint64_t>(field) << 3 | kLengthDelimited, prefix);
  AppendVarint(length, prefix);
  return prefix;
}

// Also appends the bytes it reads to `copy`.
std::optional<uint64_t> ReadVarint(ByteReader& in, int max_bytes, std::string& copy) {
  uint64_t value = 0;
  for (int shift = 0; shift < 7 * max_bytes && in.remaining() > 0; shift += 7) {
    const auto byte = std::to_integer<uint64_t>(in.Next(1)[0]);
    copy.push_back(static_cast<char>(byte));
    value |= (byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

// Reads the varint, if any, that follows `tag`. Returns how many more bytes the field has.
std::optional<uint64_t> ReadBodySize(uint32_t tag, ByteReader& in, std::string& copy) {
  switch (tag & 7) {
    case kVarint:
      return ReadVarint(in, kMaxValueBytes, copy) ? std::optional<uint64_t>(0) : std::nullopt;
    case kFixed64:
      return 8;
    case kLengthDelimited:
      return ReadVarint(in, kMaxTagOrLengthBytes, copy);
    case kFixed32:
      return 4;
    default:  // Groups do not exist in proto3.
      return std::nullopt;
  }
}

}  // namespace

ChunkWriter& ChunkWriter::Add(const google::protobuf::MessageLite& message) {
  slices_.emplace_back(message.SerializeAsString());
  return *this;
}

ChunkWriter& ChunkWriter::AddPayload(int field, grpc::Slice payload) {
  slices_.emplace_back(FieldPrefix(field, payload.size()));
  slices_.push_back(std::move(payload));
  return *this;
}

ChunkWriter& ChunkWriter::AddPayload(int field, std::span<const grpc::Slice> pieces) {
  uint64_t size = 0;
  for (const grpc::Slice& piece : pieces) size += piece.size();
  slices_.emplace_back(FieldPrefix(field, size));
  slices_.insert(slices_.end(), pieces.begin(), pieces.end());
  return *this;
}

ChunkWriter& ChunkWriter::AddNestedPayload(int outer, int field, grpc::Slice payload) {
  const uint64_t inner_size = FieldPrefix(field, payload.size()).size() + payload.size();
  slices_.emplace_back(FieldPrefix(outer, inner_size));
  return AddPayload(field, std::move(payload));
}

absl::StatusOr<Chunk> Chunk::Parse(const grpc::ByteBuffer& wire,
                                   std::span<const int> payload_fields,
                                   google::protobuf::MessageLite& message) {
  const auto malformed = [&] {
    return absl::InvalidArgumentError(
        absl::StrCat("the message is not a valid ", message.GetTypeName()));
  };
  Chunk chunk;
  chunk.payloads_.resize(payload_fields.size());
  if (!wire.Dump(&chunk.slices_).ok()) return malformed();
  ByteReader in;
  for (const grpc::Slice& slice : chunk.slices_) {
    in.Append(std::as_bytes(std::span(slice.begin(), slice.size())));
  }

  std::string others;  // every field but the payloads, for protobuf to parse
  while (in.remaining() > 0) {
    const size_t field_start = others.size();
    // Protobuf drops a tag's higher bits too.
    const std::optional<uint32_t> tag = ReadVarint(in, kMaxTagOrLengthBytes, others);
    const std::optional<uint64_t> size = tag ? ReadBodySize(*tag, in, others) : std::nullopt;
    if (!size || *size > in.remaining()) return malformed();

    const auto field = std::ranges::find_if(
        payload_fields, [&](int number) { return std::cmp_equal(number, *tag >> 3); });
    if ((*tag & 7) == kLengthDelimited && field != payload_fields.end()) {
      others.resize(field_start);
      ByteReader& payload = chunk.payloads_[field - payload_fields.begin()];
      payload = {};  // As in protobuf, the last occurrence wins.
      while (payload.remaining() < *size) payload.Append(in.Next(*size - payload.remaining()));
    } else {
      others.resize(others.size() + *size);
      in.Read(std::as_writable_bytes(std::span(others).last(*size)));
    }
  }
  if (!message.ParseFromString(others)) return malformed();
  return chunk;
}

}  // namespace gpuferry
