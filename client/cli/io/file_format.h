#pragma once

// What a file's name promises, and what its first bytes give away.

#include <string>
#include <string_view>

namespace gpuferry::cli {

enum class NamedFormat {
  kNone,
  kRaw,
  kNpy,
  kOther,  // one that is neither read nor written here, such as .csv
};

// Case and a backup's ending do not count: "A.CSV.bak" is kOther.
NamedFormat FormatNamedBy(const std::string& path);

// These take the start of a file, and leave what is in doubt to be raw data.
bool IsNpz(std::string_view start);
// True for "1,2" or a table under a header, in UTF-8 or, after a byte order mark, UTF-16 or -32.
bool IsNumbersAsText(std::string_view start);

}  // namespace gpuferry::cli
