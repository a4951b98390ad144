#pragma once

// Arrays as text. The dtypes are those of a Number.

#include <ostream>
#include <string>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

#include "client/cli/io/array_file.h"
#include "client/cli/io/list_text.h"
#include "gpuferry/expression.h"

namespace gpuferry::cli {

absl::StatusOr<HostArray> ToArray(const ListText& list, Dtype dtype);

// For a `dtype` that the user did not choose: refuses an integer that it would round.
absl::Status CheckIntegersFit(const ListText& list, Dtype dtype);

// `item` is one of a ListText's.
absl::StatusOr<Argument> ToScalar(const std::string& name, const std::string& item);

// Reads "2,3" or "2x3"; "" is the shape of a 0-d array.
absl::StatusOr<Shape> ParseShape(const std::string& text);

// A complex number is "(1+2j)" or "2j", as NumPy prints one; in JSON it is a pair.
std::string FormatNumber(const Number& number);
nlohmann::ordered_json NumberToJson(const Number& number);

// One line for each row, with the fewest digits that read back to the same value.
void PrintValues(const HostArray& array, std::ostream& out);

// A flat list. JSON has no NaN or infinity, so those are the strings that protobuf's JSON uses.
nlohmann::ordered_json ValuesToJson(const HostArray& array);

}  // namespace gpuferry::cli
