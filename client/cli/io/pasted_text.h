#pragma once

// What comes along with numbers that are copied from files, documents and other programs.

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace gpuferry::cli {

// Gives ASCII signs and spaces, no comments, and no space inside a number. Refuses text that would
// then mean something else.
absl::StatusOr<std::string> CleanPastedText(std::string_view text);

// An error that quotes `text`, followed by `why`.
absl::Status Refuse(std::string_view text, std::string_view why);

}  // namespace gpuferry::cli
