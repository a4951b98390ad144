#pragma once

// The ways in which people and programs write numbers and lists of them.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "gpuferry/array.h"

namespace gpuferry::cli {

// True for an item of a ListText that is written as an integer.
bool IsInteger(std::string_view item);
// Likewise for one such as "2j" or "1+2j".
bool IsComplexItem(std::string_view item);

struct ListText {
  // Reads "1,2", "1 2", "[[1. 2.]\n [3. 4.]]", "array([1, 2], dtype=int8)" and the like.
  static absl::StatusOr<ListText> Parse(std::string_view text);

  bool AllBools() const;
  bool AnyComplex() const;

  // In C order. Each is "True", "False", an integer in decimal, a float that strtod reads, or one
  // or two of those and a "j".
  std::vector<std::string> items;
  Shape shape;                 // empty for a lone number
  std::optional<Dtype> dtype;  // if the text names one, or implies it as "array([1])" does
  bool names_dtype = false;
  bool may_be_one_number = false;  // with separators of thousands, as "1,234.5" may
  // Whether an integer may become the nearest float unasked: in a plain "1,2" or "[1,2]", where
  // scripts rely on it, and where the text names a float dtype.
  bool may_round = false;
};

}  // namespace gpuferry::cli
