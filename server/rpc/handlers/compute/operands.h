#pragma once

// The arrays that a computation reads.

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

#include "gpuferry/base/text.h"
#include "gpuferry/v1/gpuferry.pb.h"
#include "server/engine/exec/job.h"
#include "server/expr/checker.h"

namespace gpuferry::server {

// An array that lies in a buffer, which the job holds.
struct Resident {
  static Resident Whole(const Buffer& buffer);
  static absl::StatusOr<Resident> Part(const Buffer& buffer, uint64_t offset, ArraySpec spec);
  static absl::StatusOr<Resident> Part(const Buffer& buffer, const v1::BufferView& view);

  uint64_t offset() const { return bytes.data() - buffer->data(); }
  Source AsSource() const {
    return {SizeOf(spec.dtype), nullptr, bytes.data(), buffer->on_host(), buffer->shared()};
  }
  ToMemory AsTarget() const {
    return {SizeOf(spec.dtype), bytes.data(), buffer->on_host(), buffer->shared()};
  }

  // Refuses an operand called `name` that shares only some of its bytes with this output.
  absl::Status CheckApart(std::string_view name, const Resident& operand) const;

  const Buffer* buffer;
  ArraySpec spec;
  std::span<std::byte> bytes;
};

// A checked v1::Operand. It refers to the message's memory.
struct Operand {
  static absl::StatusOr<Operand> Resolve(Job& job, const v1::Operand& proto);

  Source AsSource();
  // The value of a 0-d operand.
  absl::StatusOr<Number> Read(Job& job);

  ArraySpec spec;
  bool typed = true;  // false for an empty list that names no dtype
  std::optional<ByteReader> values;
  std::shared_ptr<const std::string> listed;  // what `values` reads, unless they came raw
  std::optional<Resident> resident;
};

// Named operands.
struct Operands {
  static absl::StatusOr<Operands> Resolve(
      Job& job, const google::protobuf::Map<std::string, v1::Operand>& protos);

  // True if they are real, and of one shape apart from 0-d ones.
  bool AreFlat() const;
  // Makes a scalar of each 0-d operand, if there are other arrays here or `elsewhere`. Those that
  // remain must have one shape.
  absl::Status Broadcast(Job& job, bool elsewhere = false);
  absl::Status CheckApartFrom(const Resident& output) const;

  std::map<std::string, Operand> by_name;
  // These are known after Broadcast.
  Shape shape;
  Scope scope;
};

}  // namespace gpuferry::server
