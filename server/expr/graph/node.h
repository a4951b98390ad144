#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"

#include "server/expr/graph/layout.h"
#include "server/expr/graph/program_error.h"
#include "server/expr/routine.h"

namespace gpuferry::server {

class Graph;
struct Node;
struct Storage;  // the engine's
class Verdict;   // likewise

// A value: a view of a node. It never changes, and is cheap to copy.
struct Tensor {
  Dtype dtype() const;
  Graph& graph() const;
  const Extents& shape() const { return layout.shape; }
  int rank() const { return layout.rank(); }
  int64_t size() const { return layout.size(); }
  // Another view of the same node.
  Tensor With(Layout other) const { return {node, std::move(other)}; }
  // True if it has all of the node's elements, in their order.
  bool IsWhole() const;

  std::shared_ptr<Node> node;
  Layout layout;
};

struct TensorSpec {
  Dtype dtype;
  Extents shape;
};

// An array in C order, and how to compute it. Graph makes each kind, and describes it.
struct Node {
  enum Kind : uint8_t {
    kStored,  // It has been computed, or has failed, and has no inputs any more.
    kFailed,
    kConstant,
    kIota,
    kMap,
    kGather,
    kRequire,
    kReduce,
    kUpdate,
    kScatter,
    kConcat,
    kRoutine,
    kResult,
  };

  // What is too large or too rare to have in every node.
  struct Extra {
    absl::Status error;               // kFailed, kRequire
    Layout region;                    // kUpdate
    Routine routine;                  // kRoutine
    std::vector<TensorSpec> results;  // kRoutine
  };

  // Does not recurse, however long the chain of inputs is.
  ~Node();

  int64_t bytes() const { return size * static_cast<int64_t>(SizeOf(dtype)); }

  Graph* graph;
  Kind kind;
  Dtype dtype;
  Extents shape;
  int64_t size;
  absl::InlinedVector<Tensor, 2> inputs;
  Position position;

  Op op{};                         // kMap
  Combine combine{};               // kReduce
  LoopOutput::Kind scatter{};      // kScatter
  uint64_t axes = 0;               // kReduce: a bit for each; kConcat: the axis; kResult: which
  std::array<uint64_t, 2> bits{};  // kConstant, in its register type
  std::unique_ptr<Extra> extra;

  std::shared_ptr<Storage> storage;
  std::shared_ptr<Verdict> verdict;  // null if nothing that it depends on can have failed
  uint32_t step = 0;                 // for the planner
  bool in_buffer = false;            // Other calls may write its storage.
};

inline Dtype Tensor::dtype() const { return node->dtype; }
inline Graph& Tensor::graph() const { return *node->graph; }
inline bool Tensor::IsWhole() const {
  return layout.offset == 0 && size() == node->size && layout.IsDense();
}

}  // namespace gpuferry::server
