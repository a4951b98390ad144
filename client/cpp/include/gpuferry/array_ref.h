#pragma once

#include <cstddef>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "gpuferry/array.h"
#include "gpuferry/buffer.h"

namespace gpuferry {

template <typename Range, typename Byte>
concept RangeOver =
    std::ranges::contiguous_range<Range> &&
    (std::is_const_v<Byte> || std::ranges::output_range<Range, std::ranges::range_value_t<Range>>);

// Names an array in the caller's memory or in the daemon. It owns nothing. A vector, span or
// buffer converts to it by itself.
template <typename Byte>
struct ArrayRef {
  // A flat array.
  template <RangeOver<Byte> Range>
  ArrayRef(Range&& values)  // NOLINT(bugprone-forwarding-reference-overload): it is constrained
      : ArrayRef(values, Shape{std::ranges::size(values)}) {}

  template <RangeOver<Byte> Range>
  ArrayRef(Range&& values, Shape shape)
      : spec{DtypeOf<std::ranges::range_value_t<Range>>(), std::move(shape)},
        bytes(reinterpret_cast<Byte*>(std::ranges::data(values)),
              std::ranges::size(values) * SizeOf(spec.dtype)) {}

  // For a dtype that C++ has no type for, or that is known only at run time.
  ArrayRef(ArraySpec array_spec, std::span<Byte> data) : spec(std::move(array_spec)), bytes(data) {}

  ArrayRef(const BufferInfo& buffer)
      : spec(buffer.spec), buffer_id(buffer.id), in_daemon(true), kind(buffer.kind) {}
  ArrayRef(const Buffer& buffer) : ArrayRef(buffer.info()) {}

  ArraySpec spec;
  std::span<Byte> bytes;
  std::string buffer_id;
  bool in_daemon = false;
  MemoryKind kind = MemoryKind::kDevice;  // if in the daemon
};

using Input = ArrayRef<const std::byte>;
using Output = ArrayRef<std::byte>;

}  // namespace gpuferry
