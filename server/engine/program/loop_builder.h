#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"

#include "server/engine/program/executor.h"
#include "server/expr/graph/node.h"

namespace gpuferry::server {

// Turns formulas into the instructions of one loop at a time, and runs it. For one thread.
class LoopBuilder {
 public:
  // A value at each point of the loop.
  struct Register {
    uint16_t instruction = 0;
    std::shared_ptr<Verdict> verdict;
  };
  struct Size {
    size_t instructions, scalars, operands, known;
  };

  explicit LoopBuilder(Executor& executor) : executor_(executor) {}

  // Forgets the last loop.
  void Begin(const Extents& shape);
  const Extents& shape() const { return shape_; }

  // The layout has the loop's shape. Fails if the value has failed, and as IsUnavailable says.
  absl::StatusOr<Register> Emit(const Node& node, const Layout& layout);
  // True for the error that this loop cannot read a node because it is itself computing it.
  static bool IsUnavailable(const absl::Status& status) { return absl::IsAlreadyExists(status); }

  uint16_t Load(const std::shared_ptr<Storage>& storage, Dtype dtype, const Layout& layout);
  uint16_t Index(const Layout& layout);
  // Sets the output's operand. `size` is in elements.
  void AddOutput(LoopOutput output, const std::shared_ptr<Storage>& storage, const Layout& layout,
                 int64_t size);

  bool Reads(const Storage& storage) const;
  // False if another formula, and these many outputs, would better start a new loop.
  bool IsSmall(size_t outputs) const;
  Size size() const;
  void ShrinkTo(const Size& size);

  // `reduced` has a bit for each axis that the outputs reduce.
  absl::Status Run(uint64_t reduced, const Position& position);

 private:
  struct Operand {
    std::shared_ptr<Storage> storage;  // null for an index
    Dtype dtype;
    Layout layout;
    int64_t size;
    std::optional<uint16_t> read;  // the instruction, if it is read at each point
  };
  struct Known {
    const Node* node;
    Layout layout;
    Register value;
  };

  absl::StatusOr<Register> EmitFormula(const Node& node, const Layout& layout);
  uint16_t Add(const Instruction& instruction);
  uint16_t AddScalar(uint64_t bits);
  uint16_t AddOperand(Operand operand);
  uint64_t BytesMoved(const Operand& operand) const;
  PlanStep Describe(const Extents& extents, const Position& position) const;

  Executor& executor_;
  Extents shape_;
  Loop loop_;
  std::vector<uint64_t> scalars_;
  std::vector<Operand> operands_;
  std::vector<Known> known_;
};

}  // namespace gpuferry::server
