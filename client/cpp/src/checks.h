#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#include "gpuferry/array_ref.h"
#include "gpuferry/base/status_macros.h"

namespace gpuferry {

// The size of the array called `name`, once its memory is known to match its shape.
template <typename Byte>
absl::StatusOr<uint64_t> CheckedSize(const char* name, const ArrayRef<Byte>& array) {
  GF_ASSIGN_OR_RETURN(const uint64_t size, array.spec.SizeBytes());
  if (array.in_daemon && array.buffer_id.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(name, " is an empty Buffer object"));
  }
  if (!array.in_daemon && array.bytes.size() != size) {
    return absl::InvalidArgumentError(absl::StrCat(
        name, " has ", array.bytes.size(), " bytes, but ", array.spec.ToString(), " takes ", size));
  }
  return size;
}

// An input with bytes of its own, for when the output overlaps part of the original.
inline std::shared_ptr<const Input> CopyOf(const Input& array) {
  struct Copy {
    explicit Copy(const Input& from)
        : bytes(from.bytes.begin(), from.bytes.end()), input(from.spec, bytes) {}
    std::vector<std::byte> bytes;
    Input input;
  };
  const auto copy = std::make_shared<Copy>(array);
  return {copy, &copy->input};
}

}  // namespace gpuferry
