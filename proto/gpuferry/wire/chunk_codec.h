#pragma once

// Reads and writes ordinary protobuf messages without copying their large `bytes` fields
// ("payloads"). The other end may use any generated stub.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "google/protobuf/message_lite.h"

#include "gpuferry/base/byte_reader.h"

namespace gpuferry {

inline absl::string_view AsChars(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline absl::Cord Serialize(const google::protobuf::MessageLite& message) {
  return absl::Cord(message.SerializeAsString());
}

// The bytes of one field. Append them to a message, or nest them in another field; protobuf merges
// a sub-message with any other occurrence of it.
absl::Cord AsField(int number, absl::Cord payload);

// Copies every field into `message`.
absl::Status Parse(const absl::Cord& wire, google::protobuf::MessageLite& message);

// A message in two parts. `bulk` has the values of some of its top-level `bytes` fields, which are
// equally long, end to end in the order of their numbers. `rest` has every other field.
struct SplitMessage {
  // Takes out those of `candidates` that are long enough to be worth it.
  static SplitMessage Of(const absl::Cord& wire, uint32_t candidates);
  absl::Cord Join() const;

  absl::Cord rest;
  uint32_t fields = 0;  // has bit N set for field N
  absl::Cord bulk;
};

// The payloads of one received message. It keeps their memory alive.
class Chunk {
 public:
  // Parses `wire` into `message`, except for the top-level fields in `payload_fields`.
  static absl::StatusOr<Chunk> Parse(const absl::Cord& wire, std::span<const int> payload_fields,
                                     google::protobuf::MessageLite& message);

  // The value of payload_fields[index]; empty if the message lacks it.
  ByteReader& payload(size_t index) { return payloads_[index]; }

 private:
  std::unique_ptr<const absl::Cord> wire_;  // A short cord has its bytes inside, so must not move.
  std::vector<ByteReader> payloads_;
};

}  // namespace gpuferry
