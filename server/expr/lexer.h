#pragma once

// The tokens of an expression, which are spelled as Python's.

#include <cstddef>
#include <optional>
#include <string_view>

#include "server/expr/value.h"

namespace gpuferry::server {

// The bytes of the token that `text` starts with. A number takes in any letters that follow it, so
// that "2x" is one bad token.
size_t TokenLength(std::string_view text);

bool IsName(std::string_view text);
bool StartsNumber(std::string_view text);
std::optional<Value> ParseNumber(std::string_view token);

}  // namespace gpuferry::server
