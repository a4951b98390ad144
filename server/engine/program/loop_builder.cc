#include "server/engine/program/loop_builder.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "gpuferry/base/status_macros.h"
#include "server/engine/program/fusion.h"
#include "server/engine/program/loop_axes.h"

namespace gpuferry::server {
namespace {

// A longer loop saves no more memory traffic, and takes longer to compile.
constexpr size_t kJoinedInstructions = 192;

std::string NameOf(const LoopOutput& output) {
  constexpr const char* kCombines[] = {"sum", "prod", "min", "max", "argmin", "argmax"};
  if (output.kind == LoopOutput::kReduce) return kCombines[static_cast<int>(output.combine)];
  return output.kind == LoopOutput::kStore ? "store" : "scatter";
}

}  // namespace

void LoopBuilder::Begin(const Extents& shape) {
  shape_ = shape;
  loop_.outputs.clear();
  ShrinkTo({});
}

absl::StatusOr<LoopBuilder::Register> LoopBuilder::Emit(const Node& node, const Layout& layout) {
  if (node.verdict) GF_RETURN_IF_ERROR(node.verdict->status());
  if (node.storage) return Register{Load(node.storage, node.dtype, layout), node.verdict};
  for (const Known& known : known_ | std::views::reverse) {
    if (known.node == &node &&
        (known.layout == layout ||
         (layout.IsDense() && known.layout.IsDense() && known.layout.offset == layout.offset)))
      return known.value;
  }
  if (node.kind == Node::kStored) return absl::AlreadyExistsError("");
  GF_ASSIGN_OR_RETURN(Register value, EmitFormula(node, layout));
  if (node.kind != Node::kConstant) known_.push_back({&node, layout, value});
  return value;
}

absl::StatusOr<LoopBuilder::Register> LoopBuilder::EmitFormula(const Node& node,
                                                               const Layout& layout) {
  if (node.kind == Node::kIota) return Register{Index(layout)};
  if (node.kind == Node::kConstant) {
    const uint16_t scalar = AddScalar(node.bits[0]);
    if (SizeOf(node.dtype) > sizeof(uint64_t)) AddScalar(node.bits[1]);
    return Register{Add({Op::kScalar, RegisterType(node.dtype), 0, {scalar}})};
  }

  Verdicts& verdicts = executor_.verdicts();
  Instruction instruction = {node.op, RegisterType(node.inputs.back().dtype())};
  std::shared_ptr<Verdict> verdict;
  const bool whole = layout.offset == 0 && layout.shape == node.shape && layout.IsDense();
  for (const Tensor& input : std::span(node.inputs).subspan(node.kind == Node::kGather ? 1 : 0)) {
    std::optional<Layout> composed;
    if (!whole) composed = Compose(layout, input.layout);
    if (!whole && !(composed && composed->FitsIn(input.node->size)))
      return absl::InternalError("a view was fused that strides cannot express");
    GF_ASSIGN_OR_RETURN(Register value, Emit(*input.node, whole ? input.layout : *composed));
    instruction.args[instruction.arity++] = value.instruction;
    verdict = verdicts.Join(std::move(verdict), std::move(value.verdict));
  }

  if (node.kind == Node::kGather) {
    const Node& source = *node.inputs[0].node;
    if (source.verdict) GF_RETURN_IF_ERROR(source.verdict->status());
    if (!source.storage) return absl::AlreadyExistsError("");
    const Layout still = {shape_, Extents(shape_.size(), 0)};
    instruction = {
        Op::kGather,
        node.dtype,
        1,
        {instruction.args[0], AddOperand({source.storage, node.dtype, still, source.size})}};
    verdict = verdicts.Join(source.verdict, std::move(verdict));
  } else if (node.kind == Node::kRequire) {
    GF_ASSIGN_OR_RETURN(Verdicts::Check check, verdicts.NewCheck(node.extra->error));
    instruction.op = Op::kRequire;
    instruction.args[2] = AddScalar(check.flag);
    verdict = verdicts.Join(std::move(verdict), std::move(check.verdict));
  } else if (node.op == Op::kCopy) {
    return Register{instruction.args[0], std::move(verdict)};
  }
  return Register{Add(instruction), std::move(verdict)};
}

uint16_t LoopBuilder::Load(const std::shared_ptr<Storage>& storage, Dtype dtype,
                           const Layout& layout) {
  for (const Operand& operand : operands_) {
    if (operand.read && operand.storage == storage && operand.layout == layout)
      return *operand.read;
  }
  const uint16_t operand = AddOperand({storage, dtype, layout, 0, loop_.instructions.size()});
  return Add({storage ? Op::kInput : Op::kIndex, dtype, 0, {operand}});
}

uint16_t LoopBuilder::Index(const Layout& layout) { return Load(nullptr, Dtype::kInt64, layout); }

void LoopBuilder::AddOutput(LoopOutput output, const std::shared_ptr<Storage>& storage,
                            const Layout& layout, int64_t size) {
  output.operand = AddOperand({storage, output.dtype, layout, size});
  loop_.outputs.push_back(output);
}

uint16_t LoopBuilder::Add(const Instruction& instruction) {
  loop_.instructions.push_back(instruction);
  return loop_.instructions.size() - 1;
}

uint16_t LoopBuilder::AddScalar(uint64_t bits) {
  scalars_.push_back(bits);
  return scalars_.size() - 1;
}

uint16_t LoopBuilder::AddOperand(Operand operand) {
  operands_.push_back(std::move(operand));
  return operands_.size() - 1;
}

bool LoopBuilder::Reads(const Storage& storage) const {
  return std::ranges::any_of(operands_,
                             [&](const Operand& one) { return one.storage.get() == &storage; });
}

bool LoopBuilder::IsSmall(size_t outputs) const {
  const size_t operands = operands_.size() + outputs;
  return loop_.instructions.size() <= kJoinedInstructions && scalars_.size() <= kMaxScalars &&
         outputs <= kMaxOutputs && operands <= kMaxOperands &&
         operands * (1 + shape_.size() - std::ranges::count(shape_, 1)) <= kMaxStrides;
}

LoopBuilder::Size LoopBuilder::size() const {
  return {loop_.instructions.size(), scalars_.size(), operands_.size(), known_.size()};
}

void LoopBuilder::ShrinkTo(const Size& size) {
  loop_.instructions.resize(size.instructions);
  scalars_.resize(size.scalars);
  operands_.resize(size.operands);
  known_.resize(size.known);
}

uint64_t LoopBuilder::BytesMoved(const Operand& operand) const {
  if (!operand.storage) return 0;
  const int64_t count =
      std::max(DistinctElements(operand.layout), std::min(operand.size, CountOf(shape_)));
  return count * SizeOf(operand.dtype);
}

absl::Status LoopBuilder::Run(uint64_t reduced, const Position& position) {
  LoopCall call = {
      .loop = loop_, .extents = shape_, .scalars = scalars_, .flags = executor_.verdicts().flags()};
  call.operands.reserve(operands_.size());
  absl::InlinedVector<int, kMaxOperands> priority;
  for (const Operand& one : operands_) {
    priority.push_back(static_cast<int>(call.operands.size()));
    call.operands.push_back({one.storage ? one.storage->data : nullptr, one.layout.offset,
                             one.layout.strides, one.size});
  }
  const bool reduces =
      std::ranges::count(loop_.outputs, LoopOutput::kReduce, &LoopOutput::kind) > 0;
  if (shape_.size() > 1) {
    // Scattered writes cost more than scattered reads, so of two equal arrays the output goes
    // first.
    std::ranges::sort(priority, std::greater(), [&](int i) {
      return std::pair(BytesMoved(operands_[i]), operands_[i].read ? -i : i);
    });
  }
  ArrangeAxes(call, reduces, reduced, priority);
  if (operands_.size() > kMaxOperands || operands_.size() * call.extents.size() > kMaxStrides ||
      scalars_.size() > kMaxScalars || loop_.instructions.size() > kMaxInstructions)
    return absl::InternalError("a loop has grown past its limits");

  const double work = static_cast<double>(CountOf(shape_)) *
                      static_cast<double>(loop_.instructions.size() + 4 * operands_.size());
  const Extents extents = call.extents;
  return executor_.Run(std::move(call), work, [&] { return Describe(extents, position); });
}

PlanStep LoopBuilder::Describe(const Extents& extents, const Position& position) const {
  PlanStep step = {.position = position};
  for (const Operand& operand : operands_) step.bytes += BytesMoved(operand);
  std::vector<std::string> words;
  for (const Instruction& one : loop_.instructions) {
    if (one.op < Op::kInput) words.push_back(absl::AsciiStrToLower(SignatureOf(one.op).function));
    if (one.op == Op::kInput || one.op == Op::kGather)
      words.emplace_back(one.op == Op::kInput ? "load" : "gather");
  }
  constexpr size_t kShown = 16;
  if (words.size() > kShown) {
    words[kShown - 1] = absl::StrCat("and ", words.size() - kShown + 1, " more");
    words.resize(kShown);
  }
  for (const LoopOutput& output : loop_.outputs) words.push_back(NameOf(output));
  step.description =
      absl::StrCat("loop ", absl::StrJoin(extents, " x "), ": ", absl::StrJoin(words, ", "));
  return step;
}

}  // namespace gpuferry::server
