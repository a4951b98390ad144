#pragma once

#include <cstddef>
#include <string_view>

#include "gpuferry/base/reduction.h"

namespace gpuferry::server {

inline constexpr size_t kMaxExpressionBytes = 4096;

// True if `source`, read as one line, is "name = expression; ... expression", of at most
// kMaxExpressionBytes and with only operators, element-wise functions and reductions in it.
// Clients of revision 0 count on a line break being white space in such a text.
bool IsSimpleText(std::string_view source);

// Of "sum", "mean", "min" or "max"; otherwise kNone.
Reduction ReductionCalled(std::string_view name);

}  // namespace gpuferry::server
