#include "client/cli/io/pasted_text.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

#include "client/cli/io/views.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

using Parts = std::vector<std::string_view>;

// Replaces what comes along from web pages, documents and Windows.
absl::StatusOr<std::string> InAscii(std::string_view text) {
  std::string plain = absl::StrReplaceAll(
      ToAbsl(text), {{"\u2212", "-"}, {"\ufeff", ""}, {"\u221e", "inf"}, {"\r", "\n"}});
  for (const std::string_view space : {"\u00a0", "\u2007", "\u2009", "\u202f"}) {
    for (size_t at = plain.find(space); at != plain.npos; at = plain.find(space, at)) {
      plain.replace(at, space.size(), " ");
      if (at > 0 && absl::ascii_isdigit(plain[at - 1]) && absl::ascii_isdigit(plain[at + 1])) {
        return Refuse(text,
                      "has a no-break or thin space between digits, which may separate "
                      "thousands; remove it, or write a comma between numbers");
      }
    }
  }
  return plain;
}

// NumPy pads a complex number as in "1. +2.j", and people write "1 + 2j".
absl::StatusOr<std::string> WithComplexPartsJoined(std::string_view text) {
  std::string joined;
  for (const char c : text) {
    joined += c;
    if (c != 'j') continue;
    const size_t gap = joined.find_last_of(" j", joined.size() - 2);
    if (gap == joined.npos || joined[gap] != ' ') continue;
    const size_t sign =
        Contains("+-", joined[gap + 1]) ? gap + 1 : joined.find_last_not_of(' ', gap);
    if (sign == 0 || sign == joined.npos || !Contains("+-", joined[sign])) continue;
    const size_t real = joined.find_last_not_of(' ', sign - 1);
    const bool is_whole = joined.find_first_of(",;\t\n", gap) == joined.npos;
    if (!is_whole || real == joined.npos || !Contains("0123456789.fn", joined[real])) continue;
    if (sign > gap && joined.find_first_of(".n", sign) == joined.npos) {
      return Refuse(joined.substr(sign),
                    "may belong to the number before it; remove the space, or write a comma");
    }
    joined.replace(real, joined.npos, absl::StrReplaceAll(joined.substr(real), {{" ", ""}}));
  }
  return joined;
}

// Without the header and footer that numpy.savetxt writes. A spreadsheet's #N/A is no comment.
std::string WithoutComments(std::string_view text) {
  Parts lines = Split(text, '\n');
  std::erase_if(lines, [](std::string_view line) {
    return Stripped(line) == "#" || Stripped(line).starts_with("# ");
  });
  std::string kept;
  for (const std::string_view line : lines) absl::StrAppend(&kept, ToAbsl(line), "\n");
  return kept;
}

// Tabs count as spaces, so the values after a spreadsheet's empty cell would land in the wrong
// column.
absl::Status CheckNoEmptyCell(std::string_view text) {
  if (text.find_first_of(",;[") != text.npos) return absl::OkStatus();
  std::optional<ptrdiff_t> indent;
  for (const std::string_view line : Split(text, '\n', absl::SkipWhitespace())) {
    const Parts cells = Split(Stripped(line), '\t');
    const auto tabs = std::ranges::count(line.substr(0, line.find_first_not_of(" \t")), '\t');
    const auto is_empty = [](std::string_view cell) { return Stripped(cell).empty(); };
    if (std::ranges::any_of(cells, is_empty) || tabs != indent.value_or(tabs))
      return Refuse(line, "may have an empty cell; write nan for a missing value");
    indent = tabs;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> CleanPastedText(std::string_view text) {
  GF_ASSIGN_OR_RETURN(const std::string ascii, InAscii(text));
  GF_ASSIGN_OR_RETURN(std::string clean, WithComplexPartsJoined(WithoutComments(ascii)));
  GF_RETURN_IF_ERROR(CheckNoEmptyCell(clean));
  return clean;
}

absl::Status Refuse(std::string_view text, std::string_view why) {
  return absl::InvalidArgumentError(absl::StrCat(Quote(text), " ", ToAbsl(why)));
}

}  // namespace gpuferry::cli
