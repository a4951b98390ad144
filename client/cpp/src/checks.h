#pragma once

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#include "gpuferry/array_ref.h"
#include "gpuferry/status_macros.h"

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

}  // namespace gpuferry
