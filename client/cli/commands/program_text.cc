#include "client/cli/commands/program_text.h"

#include <algorithm>
#include <climits>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include "client/cli/io/files.h"
#include "client/cli/io/views.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "gpuferry/wire/chunk_codec.h"

namespace gpuferry::cli {
namespace {

absl::StatusOr<std::string> Read(const std::string& path) {
  GF_ASSIGN_OR_RETURN(const Mapping file, ReadFile(path));
  absl::string_view bytes = AsChars(file.bytes());
  if (absl::StrContains(bytes, '\0'))
    return absl::InvalidArgumentError("it is UTF-16, UTF-32 or binary; save the program as UTF-8");
  absl::ConsumePrefix(&bytes, "\ufeff");
  std::string text = absl::StrReplaceAll(absl::StripTrailingAsciiWhitespace(bytes),
                                         {{"\r\n", "\n"}, {"\r", "\n"}});
  for (int number = 1; const std::string_view line : Split(text, '\n')) {
    if (!IsUtf8(line))
      return absl::InvalidArgumentError(absl::StrCat("line ", number, " is not UTF-8"));
    ++number;
  }
  return text;
}

// Takes "LABEL N" and the two characters after it from the front. 0 if that is not there.
size_t TakeNumber(std::string_view& text, std::string_view label) {
  if (!text.starts_with(label)) return 0;
  const size_t number =
      std::strtoul(std::string(text.substr(label.size(), 20)).c_str(), nullptr, 10);
  text.remove_prefix(std::min(text.find(' ', label.size()), text.size() - 1) + 1);
  return number;
}

// Of each UTF-8 character, and of the end.
std::vector<size_t> OffsetsIn(const std::string& line) {
  std::vector<size_t> offsets;
  for (size_t i = 0; i <= line.size(); ++i) {
    if ((line[i] & 0xc0) != 0x80) offsets.push_back(i);
  }
  return offsets;
}

}  // namespace

absl::StatusOr<std::string> ReadProgram(const std::string& path) {
  absl::StatusOr<std::string> text = Read(path);
  GF_RETURN_IF_ERROR(Annotate(text.status(), Quote(path, PATH_MAX)));
  return text;
}

absl::Status PointAt(const absl::Status& status, std::string_view program) {
  const std::string message(status.message());
  std::string_view cause = message;
  TakeNumber(cause, "item ");
  const std::string item = message.substr(0, message.size() - cause.size());
  const std::vector<std::string> lines = absl::StrSplit(ToAbsl(program), '\n');
  size_t row = std::clamp<size_t>(TakeNumber(cause, "line "), 1, lines.size());
  size_t column = TakeNumber(cause, "column ");
  if (column == 0) return status;
  // The column of a streamed expression counts from the start of the text.
  for (; row < lines.size() && column > OffsetsIn(lines[row - 1]).size(); ++row)
    column -= OffsetsIn(lines[row - 1]).size();

  std::string line = lines[row - 1];
  std::ranges::replace_if(line, absl::ascii_iscntrl, ' ');
  const std::vector<size_t> offsets = OffsetsIn(line);
  column = std::min(column, offsets.size());
  const size_t start = column > 70 ? column - 50 : 0;
  line.resize(offsets[std::min(start + 90, offsets.size() - 1)]);
  return {status.code(),
          absl::StrCat(item, lines.size() > 1 ? absl::StrCat("line ", row, ", ") : "", "column ",
                       column, ": ", std::string(cause), "\n  ", line.substr(offsets[start]),
                       "\n  ", std::string(column - 1 - start, ' '), "^")};
}

}  // namespace gpuferry::cli
