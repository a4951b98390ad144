#pragma once

// Arrays as text. The dtypes are those of a Number.

#include <optional>
#include <ostream>
#include <string>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

#include "client/cli/array_file.h"
#include "gpuferry/number.h"

namespace gpuferry::cli {

// Reads "1,2.5,-inf". Spaces and surrounding brackets are allowed; "[]" is the empty list.
absl::StatusOr<HostArray> ParseList(const std::string& text, Dtype dtype);

// Reads "2", "2.5" or "True". Gives nothing for text that is not meant as one value.
std::optional<absl::StatusOr<Scalar>> ParseScalar(const std::string& text);

// Reads "2,3" or "2x3"; "" is the shape of a 0-d array.
absl::StatusOr<Shape> ParseShape(const std::string& text);

std::string FormatNumber(const Number& number);
nlohmann::ordered_json NumberToJson(const Number& number);

// One line for each row, with the fewest digits that read back to the same value.
void PrintValues(const HostArray& array, std::ostream& out);

// A flat list. JSON has no NaN or infinity, so those are the strings that protobuf's JSON uses.
nlohmann::ordered_json ValuesToJson(const HostArray& array);

}  // namespace gpuferry::cli
