#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"

#include "client/cpp/src/routing/router.h"
#include "gpuferry/array_ref.h"

namespace gpuferry {

// An array that work reads or writes: in a buffer, or else in `memory`.
struct Operand {
  // Fails unless its memory matches its shape. `what` stands for it in the error.
  template <typename Byte>
  static absl::StatusOr<Operand> Of(const std::string& what, const ArrayRef<Byte>& array) {
    GF_ASSIGN_OR_RETURN(const uint64_t size, array.spec.SizeBytes());
    if (array.in_daemon && array.buffer_id.empty())
      return absl::InvalidArgumentError(what + " is an empty Buffer object");
    if (array.in_daemon) return Operand{array.spec, {}, array.buffer_id, array.kind};
    if (array.bytes.size() == size) return Operand{array.spec, Bytes(array.bytes).memory};
    return absl::InvalidArgumentError(absl::StrCat(
        what, " has ", array.bytes.size(), " bytes, but ", array.spec.ToString(), " takes ", size));
  }
  // Only an output is ever written.
  static Operand Bytes(std::span<const std::byte> bytes) {
    return {{Dtype::kUint8, {bytes.size()}}, {const_cast<std::byte*>(bytes.data()), bytes.size()}};
  }

  bool in_buffer() const { return !buffer_id.empty(); }
  size_t element_size() const { return SizeOf(spec.dtype); }
  // From now on it is that part of a buffer.
  void MoveTo(const std::string& id, uint64_t offset_bytes);
  v1::BufferPosition position() const;
  v1::BufferView view() const;

  ArraySpec spec;
  std::span<std::byte> memory;
  std::string buffer_id;
  MemoryKind kind = MemoryKind::kDevice;
  std::optional<uint64_t> offset;  // absent for a whole buffer
  std::string name;                // in an expression
};

// The arrays of element-wise work, which all have one shape. A reduction has no output.
struct Operands {
  std::span<const Operand> inputs() const { return {all.data(), all.size() - (has_out ? 1 : 0)}; }
  const Operand* out() const { return has_out ? &all.back() : nullptr; }
  // Empty if there is no output, or it is in a buffer.
  std::span<std::byte> out_memory() const {
    return has_out ? all.back().memory : std::span<std::byte>();
  }
  bool writes_buffer() const { return has_out && all.back().in_buffer(); }
  Shape shape() const { return all.empty() ? Shape() : all[0].spec.shape; }
  uint64_t count() const { return all.empty() ? 1 : all[0].spec.ElementCount(); }
  // What has to move between this process and the daemon.
  uint64_t host_bytes() const;
  // `length` elements from number `first`, as flat arrays.
  Operands Part(uint64_t first, uint64_t length) const;
  RoutingHints hints() const;

  std::vector<Operand> all;  // The output comes last.
  bool has_out = false;
};

}  // namespace gpuferry
