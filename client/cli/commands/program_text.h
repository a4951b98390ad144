#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace gpuferry::cli {

// Reads UTF-8 with or without a byte order mark, and with any line ends. "-" is standard input.
absl::StatusOr<std::string> ReadProgram(const std::string& path);

// Adds the line of `program` that an error names, and a mark under its column.
absl::Status PointAt(const absl::Status& status, std::string_view program);

}  // namespace gpuferry::cli
