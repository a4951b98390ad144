#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

#include "server/expr/graph/node.h"

namespace gpuferry::server {

// What computes a graph: the engine.
class Runtime {
 public:
  // Computes what is pending, waits, and gives the elements in C order. For shapes that depend on
  // data, so `tensor` is small.
  virtual absl::StatusOr<std::vector<std::byte>> Read(const Tensor& tensor) = 0;
  // Gives a stored node that has these elements.
  virtual absl::StatusOr<Tensor> Write(const TensorSpec& spec,
                                       std::span<const std::byte> bytes) = 0;
  // Lets it start on what is pending. Call this after each statement, and often within long ones.
  // An error says that the caller has gone.
  virtual absl::Status Pace(bool between_statements) = 0;

 protected:
  ~Runtime() = default;
};

// Records the primitives of a program. Nothing is computed until the runtime is asked, and then
// only what a Tensor still refers to. No function converts a dtype or broadcasts unless it says so.
//
// Each throws ProgramError for a shape past the limits, and for a view that leaves its node. That
// check is what keeps every kernel inside its operands. For one thread.
class Graph {
 public:
  explicit Graph(Runtime& runtime) : runtime_(runtime) {}

  // 0-d. `bits` are in the register type.
  Tensor Constant(Dtype dtype, std::array<uint64_t, 2> bits);
  // int64: each element's position in C order.
  Tensor Iota(const Extents& shape);
  // The arguments have one shape, and one dtype apart from the condition of kWhere. `op` is
  // defined for its register type, and gives that of `result`. A 16-bit `result` has to be exact.
  Tensor Map(Op op, Dtype result, std::span<const Tensor> args);
  // The same elements as a whole node.
  Tensor Whole(const Tensor& x);
  // Likewise, and they stay as they are if a buffer is written later.
  Tensor Snapshot(const Tensor& x);
  // The same elements, with a dense layout.
  Tensor Dense(const Tensor& x);
  // `value`, unless some element of `holds` is false. Then it, and all that depends on it, fails
  // with `error` when it is fetched. `holds` is bool, and has the same shape.
  Tensor Require(const Tensor& holds, const Tensor& value, absl::Status error);

  // The elements of the node `source` at int64 `offsets`; 0 for an offset outside it.
  Tensor Gather(const std::shared_ptr<Node>& source, const Tensor& offsets);
  // Drops the axes whose bits are set, of which none is empty. LoopOutput describes the dtypes; a
  // sum or product has that of `x`. An index counts in C order over the reduced axes.
  Tensor Reduce(Combine combine, const Tensor& x, uint64_t axes);
  // A new value of the node `target.node`, with `value` in place of the elements that `target`
  // views. Both have one shape and dtype, and the view has no element twice.
  std::shared_ptr<Node> Update(const Tensor& target, const Tensor& value);
  // A new value of `target`, with `values` written at int64 `offsets` as LoopOutput describes.
  std::shared_ptr<Node> Scatter(LoopOutput::Kind kind, const std::shared_ptr<Node>& target,
                                const Tensor& offsets, const Tensor& values);
  // The parts have one dtype, and one shape apart from `axis`.
  Tensor Concat(std::span<const Tensor> parts, int axis);
  // The inputs get to the backend in the layouts that they have here. If any input or result is
  // empty, do not call this.
  std::vector<Tensor> Call(Routine routine, std::span<const Tensor> inputs,
                           std::vector<TensorSpec> results);
  // An array that has failed, as has all that depends on it.
  Tensor Failed(const TensorSpec& spec, absl::Status why);
  // For the runtime, which fills it in.
  Tensor Stored(const TensorSpec& spec);

  // Waits for an integer or bool tensor.
  std::vector<int64_t> ReadIntegers(const Tensor& x);
  Runtime& runtime() const { return runtime_; }
  // Those of `pending` that something still refers to.
  std::vector<std::shared_ptr<Node>> LivePending() const;

  Position position;  // given to new nodes
  absl::Status loss;  // While this is an error, new nodes fail with it.
  // The nodes that are not stored, inputs first. The runtime takes them from here.
  std::vector<std::weak_ptr<Node>> pending;

 private:
  Tensor Add(Node::Kind kind, Dtype dtype, const Extents& shape, std::span<const Tensor> inputs);

  Runtime& runtime_;
};

// Throws if it has too many axes or elements, or a negative extent.
void CheckShape(const Extents& shape);
Tensor WholeOf(const std::shared_ptr<Node>& node);

}  // namespace gpuferry::server
