#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

#include "gpuferry/number.h"

namespace gpuferry::server {

inline constexpr size_t kMaxExpressionBytes = 4096;
inline constexpr int kMaxNesting = 64;

struct Node {
  enum Kind { kNumber, kName, kOperator, kCall, kBinding };

  Kind kind;
  std::string_view text;  // the token, within the source
  size_t column;          // from 1
  absl::InlinedVector<size_t, 3> children;
  Scalar number;
};

// In the order of evaluation: children before their parent, and the result last.
using Tree = std::vector<Node>;

absl::StatusOr<Tree> Parse(std::string_view source);

bool IsName(std::string_view text);

// An error in an expression, which starts with "column N: ".
absl::Status ErrorAt(size_t column, std::string_view message);

}  // namespace gpuferry::server
