#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "server/engine/program/fusion.h"
#include "server/engine/program/loop_builder.h"
#include "server/expr/graph/graph.h"

namespace gpuferry::server {

// Queues the steps that compute a graph's pending nodes, in their order. Neighbours of one shape
// join one loop, which then stores only what is still needed after it. A node lets go of its inputs
// as soon as its step is built, so reference counts say what is dead and what can be overwritten.
// For one thread.
class Planner {
 public:
  explicit Planner(Executor& executor) : executor_(executor), builder_(executor) {}

  // Afterwards each of `wanted` is stored or has failed. So is every other node that is still in
  // use, unless it is deferred. If the caller has gone, it fails them all and says so.
  absl::Status Flush(Graph& graph, std::span<const Tensor> wanted, const FusionOptions& options);
  // If much work has been recorded since the last call, starts on the part whose plan is settled.
  // The device then works while the rest of a program arrives.
  absl::Status StartEarly(Graph& graph, FusionOptions options);

 private:
  // An output of the loop that is being built.
  struct Member {
    std::shared_ptr<Node> node;
    LoopOutput output;
    Layout layout;
  };

  absl::Status Compute(const std::shared_ptr<Node>& node);
  absl::Status JoinOrBeginLoop(const std::shared_ptr<Node>& node);
  // False if the open loop cannot take it.
  absl::StatusOr<bool> TryToJoin(const std::shared_ptr<Node>& node, const Extents& shape);
  void CloseLoop();
  absl::Status RunMembers();
  absl::Status Overwrite(Node& node);
  // Gives `node` new memory that has the elements of `old`, at least outside `region`.
  absl::Status CopyAround(Node& node, const std::shared_ptr<Storage>& old, const Layout* region);
  absl::Status Concatenate(Node& node);
  absl::Status CallRoutine(Node& node);
  absl::Status InheritVerdicts(Node& node);
  void NoteFailure(Node& node, const absl::Status& why);

  Executor& executor_;
  LoopBuilder builder_;
  std::vector<Member> members_;
  std::optional<uint64_t> reduced_axes_;           // of the members that reduce
  std::vector<std::shared_ptr<Storage>> results_;  // of the last routine
  absl::Status stopped_;
  size_t seen_ = 0;  // of the pending nodes, by StartEarly
};

}  // namespace gpuferry::server
