#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

#include "server/expr/value.h"

namespace gpuferry::server {

inline constexpr size_t kMaxExpressionBytes = 4096;
inline constexpr int kMaxNesting = 64;

struct SyntaxNode {
  enum Kind { kNumber, kName, kConstant, kOperator, kCall, kBinding };

  Kind kind;
  std::string_view text;  // the token, within the source
  size_t column;          // in characters, from 1
  absl::InlinedVector<size_t, 3> children;
  std::optional<Value> number;
};

// In the order of evaluation: children before their parent, and the result last.
using Tree = std::vector<SyntaxNode>;

absl::StatusOr<Tree> Parse(std::string_view source);

// An error in an expression, which starts with "column N: ".
absl::Status ErrorAt(size_t column, std::string_view message);

}  // namespace gpuferry::server
