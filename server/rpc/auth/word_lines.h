#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::server {

using Words = std::span<const std::string_view>;

// Gives `take` the words of each line that has any before a #. An error gets the line's number.
inline absl::Status ForEachLine(std::string_view text,
                                absl::FunctionRef<absl::Status(Words)> take) {
  int number = 0;
  // Files that were joined keep their byte order marks, and web pages give no-break spaces.
  const std::string plain =
      absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}, {"\uFEFF", ""}, {"\u00A0", " "}});
  for (const std::string_view line : absl::StrSplit(plain, '\n')) {
    ++number;
    const std::vector<std::string_view> words =
        absl::StrSplit(line, absl::ByAsciiWhitespace(), absl::SkipEmpty());
    const Words kept(words.begin(),
                     std::ranges::find(words, '#', [](std::string_view word) { return word[0]; }));
    if (!kept.empty()) GF_RETURN_IF_ERROR(Annotate(take(kept), absl::StrCat("line ", number)));
  }
  return absl::OkStatus();
}

}  // namespace gpuferry::server
