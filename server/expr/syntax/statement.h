#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"

#include "server/expr/value.h"

namespace gpuferry::server {

// Where a token starts.
struct Place {
  const char* start;  // within the source
  uint32_t line;
  uint32_t column;
};

struct SyntaxNode {
  enum Kind : uint8_t {
    kNumber,
    kString,
    kEllipsis,
    kOmitted,  // a bound of a slice
    kName,
    kOperator,
    kTuple,
    kList,
    kSlice,      // start, stop, step
    kSubscript,  // object, index
    kAttribute,
    kCall,
    kMethod,  // Its first child is the object.
  };

  Kind kind;
  bool of_numpy = false;    // A name or call has "np." in front.
  std::string_view text;    // a name, an operator or a string's content
  std::string_view module;  // of a call: "linalg" in linalg.solve(a, b)
  Place place;
  uint32_t first = 0;  // the first node of its subtree
  uint32_t children = 0;
  uint32_t keywords = 0;  // how many of the last children are keyword arguments
  uint32_t item = 0;      // its place in the statement's numbers or keywords
};

struct Statement {
  enum Kind : uint8_t { kExpression, kAssignment, kAugmented, kDelete };

  // The roots of a node's subtrees, in order.
  absl::InlinedVector<uint32_t, 4> ChildrenOf(uint32_t node) const {
    absl::InlinedVector<uint32_t, 4> roots(nodes[node].children);
    for (size_t i = roots.size(); i-- > 0; node = nodes[roots[i]].first) roots[i] = node - 1;
    return roots;
  }
  std::span<const std::string_view> KeywordsOf(const SyntaxNode& call) const {
    return std::span(keywords).subspan(call.item, call.keywords);
  }
  // Of the expression, or of the right side.
  uint32_t root() const { return nodes.size() - 1; }

  Kind kind = kExpression;
  // Children come before their parent, so that a stack machine can evaluate a subtree.
  std::vector<SyntaxNode> nodes;
  std::vector<uint32_t> targets;  // the roots of what is assigned to or deleted
  std::vector<Value> numbers;
  std::vector<std::string_view> keywords;
  std::string_view op;  // of kAugmented: "+" for "+="
  Place place{};        // of the assignment's sign or of the error, or else of the start
  bool is_last = false;
  // With a syntax error, the nodes are those before it.
  absl::Status error;
};

}  // namespace gpuferry::server
