#pragma once

// What a file's name promises about its content.

#include <string>

namespace gpuferry::cli {

enum class NamedFormat {
  kNone,
  kRaw,
  kNpy,
  kOther,  // one that is neither read nor written here, such as .csv
};

// Case and a backup's ending do not count: "A.CSV.bak" is kOther.
NamedFormat FormatNamedBy(const std::string& path);

}  // namespace gpuferry::cli
