#pragma once

#include <memory>
#include <ranges>
#include <string>
#include <vector>

#include "absl/strings/cord.h"

namespace gpuferry {

// A cord with a chunk for each piece. Abseil would join short ones, so each is added with padding.
inline absl::Cord FragmentedCord(const std::vector<std::string>& pieces) {
  const std::string padding(1024, 0);
  absl::Cord cord;
  for (const std::string& piece : pieces | std::views::reverse) {
    const auto owner = std::make_shared<std::string>(padding + piece);
    cord.Prepend(absl::MakeCordFromExternal(*owner, [owner] {}));
    cord.RemovePrefix(padding.size());
  }
  return cord;
}

}  // namespace gpuferry
