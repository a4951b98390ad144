#pragma once

// The ways in which people and programs write numbers and lists of them.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "gpuferry/array.h"

namespace gpuferry::cli {

struct ListText {
  // Reads "1,2", "1 2", "[[1. 2.]\n [3. 4.]]", "array([1, 2], dtype=int8)" and the like.
  static absl::StatusOr<ListText> Parse(std::string_view text);

  // In C order. Each is "True", "False", an integer in decimal, or a float that strtod reads.
  std::vector<std::string> items;
  Shape shape;                 // empty for a lone number
  std::optional<Dtype> dtype;  // if the text names one
};

}  // namespace gpuferry::cli
