#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace gpuferry::server {

// The content of a token file. It keeps only the tokens' digests.
class Tokens {
 public:
  // Lines of NAME TOKEN. An error gives the line's number and none of its text, since a name may
  // be a misplaced token.
  static absl::StatusOr<Tokens> Parse(std::string_view text);

  // The token's name, or null. The time taken does not depend on how close a guess is.
  const std::string* NameOf(std::string_view token) const;

  bool HasName(std::string_view name) const;
  size_t size() const { return entries_.size(); }

 private:
  struct Entry {
    std::string name;
    std::array<unsigned char, 32> digest;
  };

  std::vector<Entry> entries_;
};

}  // namespace gpuferry::server
