#pragma once

// Abseil's string functions for std::string_view. Debian 12's Abseil has a view of its own.

#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

namespace gpuferry::cli {

inline absl::string_view ToAbsl(std::string_view text) { return {text.data(), text.size()}; }

template <typename Part>
bool Contains(std::string_view text, const Part& part) {
  return text.find(part) != std::string_view::npos;
}

inline std::string_view Stripped(std::string_view text) {
  const absl::string_view stripped = absl::StripAsciiWhitespace(ToAbsl(text));
  return {stripped.data(), stripped.size()};
}

// The options are those of absl::StrSplit.
template <typename... Options>
std::vector<std::string_view> Split(std::string_view text, const Options&... options) {
  std::vector<std::string_view> parts;
  for (const absl::string_view part : absl::StrSplit(ToAbsl(text), options...))
    parts.emplace_back(part.data(), part.size());
  return parts;
}

}  // namespace gpuferry::cli
