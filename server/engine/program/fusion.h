#pragma once

#include <memory>
#include <span>
#include <vector>

#include "server/expr/graph/node.h"

namespace gpuferry::server {

struct FusionOptions {
  bool fuse = true;
  // Whether a named array that is far larger than what it is computed from may stay a formula.
  bool defer = true;
  // Whether to decide only the first nodes, for which later statements can bring no better plan.
  bool only_settled = false;
};

// Decides which of the pending nodes get memory. The others are computed again inside each loop
// that reads them, which is bounded so that any one node's loop is within the limits of a Loop. It
// takes time linear in the nodes and their inputs.
//
// `nodes` are in the graph's order, and must be the only references besides the graph's own and
// those of values that are still in use. `wanted` always get memory.
std::vector<bool> ChooseStored(std::span<const std::shared_ptr<Node>> nodes,
                               std::span<const Tensor> wanted, const FusionOptions& options);

// True if the newest of such nodes include a huge formula that is still in use, and far larger than
// any array that it is computed from.
bool EndsInNamedExpansion(std::span<const std::shared_ptr<Node>> nodes);

// The elements that a view reaches, not counting repeats.
int64_t DistinctElements(const Layout& layout);

}  // namespace gpuferry::server
