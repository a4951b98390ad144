#pragma once

// Reads and writes ordinary protobuf messages without copying their large `bytes` fields
// ("payloads"). The other end may use any generated stub.

#include <cstddef>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "google/protobuf/message_lite.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/slice.h"

#include "gpuferry/base/byte_reader.h"

namespace gpuferry {

class ChunkWriter {
 public:
  // Adds the fields that are set in `message`.
  ChunkWriter& Add(const google::protobuf::MessageLite& message);

  ChunkWriter& AddPayload(int field, grpc::Slice payload);
  // One payload in several pieces.
  ChunkWriter& AddPayload(int field, std::span<const grpc::Slice> pieces);

  // Adds a payload to the sub-message in field `outer`. Protobuf merges it with any other
  // occurrence of that sub-message.
  ChunkWriter& AddNestedPayload(int outer, int field, grpc::Slice payload);

  grpc::ByteBuffer Finish() const { return {slices_.data(), slices_.size()}; }

 private:
  std::vector<grpc::Slice> slices_;
};

// The payloads of one received message. It keeps their memory alive.
class Chunk {
 public:
  // Parses `wire` into `message`, except for the top-level fields in `payload_fields`.
  static absl::StatusOr<Chunk> Parse(const grpc::ByteBuffer& wire,
                                     std::span<const int> payload_fields,
                                     google::protobuf::MessageLite& message);

  // The value of payload_fields[index]; empty if the message lacks it.
  ByteReader& payload(size_t index) { return payloads_[index]; }

 private:
  std::vector<grpc::Slice> slices_;
  std::vector<ByteReader> payloads_;
};

}  // namespace gpuferry
