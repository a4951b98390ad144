#pragma once

// The lists of values in a v1::Operand, each of which takes the dtypes of one kind.

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"

#include "gpuferry/array.h"
#include "gpuferry/v1/gpuferry.pb.h"

namespace gpuferry::server {

int CountLists(const v1::Operand& operand);

struct Elements {
  Dtype dtype;
  std::string bytes;
};

// The values of the one list that is set, as `named` or else as the list's own type.
absl::StatusOr<Elements> ReadList(const v1::Operand& operand, std::optional<Dtype> named);

// Appends to the list that takes `dtype`, which is not complex.
void AppendToList(Dtype dtype, std::span<const std::byte> elements, v1::Operand& operand);

// The most that one element takes in its list on the wire.
size_t ListBytesPerElement(Dtype dtype);

}  // namespace gpuferry::server
