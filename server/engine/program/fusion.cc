#include "server/engine/program/fusion.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"

#include "server/engine/program/block_pool.h"

namespace gpuferry::server {
namespace {

// Three formulas of this size, an index and a result fit a loop.
constexpr int kMaxCost = 40;
constexpr int kMaxReads = 7;
constexpr int kMaxFusedAxes = kMaxStrides / kMaxOperands;
// Computing this much again is cheaper than a launch; and than a trip through memory.
constexpr int kTrivialCost = 4;
constexpr int kCheapCost = 10;
constexpr int64_t kMinDeferredBytes = 64 * kMiB;
constexpr int64_t kTrivialBytes = kMiB;  // to store in vain
// A node that has kept its name for longer is no temporary.
constexpr size_t kYoungNodes = 32;

// How a node is read.
struct Uses {
  int64_t references = 0;
  int readers = 0;
  uint32_t last_reader = 0;
  bool needs_memory = false;
  bool repeated = false;   // by a broadcast
  bool narrowed = false;   // in part only
  bool irregular = false;  // across its axes, as by a reshape
};

// What it takes to compute a node from memory.
struct Formula {
  int cost = 0;  // at least its instructions
  int reads = 0;
  int64_t read_bytes = 0;
  bool flat = true;  // Any view of it is a view of what it reads.
  bool checks = false;
  bool reads_shared = false;
  // The first step that updates an array which it reads, and that array's size.
  std::pair<uint32_t, int64_t> overwritten = {UINT32_MAX, 0};
};

bool IsFormula(const Node& node) {
  return node.kind >= Node::kConstant && node.kind <= Node::kRequire;
}
bool IsLeaf(const Node& node) { return node.kind == Node::kConstant || node.kind == Node::kIota; }

bool NeedsInputInMemory(const Node& node, size_t input) {
  const bool is_target = input == 0 && (node.kind == Node::kGather || node.kind == Node::kUpdate ||
                                        node.kind == Node::kScatter);
  // No loop would read an empty view, and so learn that it has failed.
  return is_target || node.kind == Node::kRoutine || node.inputs[input].size() == 0;
}

// As the second x in x * x, which takes nothing more to read.
bool RepeatsInput(const Node& node, size_t input) {
  return input > 0 && node.inputs[input].node == node.inputs[input - 1].node &&
         node.inputs[input].layout == node.inputs[input - 1].layout;
}

// True if each axis of the view moves along one axis of the node.
bool IsRegular(const Tensor& view) {
  if (view.node->size == 1 || (view.shape() == view.node->shape && view.IsWhole())) return true;
  Layout unmergeable = {view.node->shape, Extents(view.node->shape.size(), 1)};
  return Compose(view.layout, unmergeable).has_value();
}

int CostOf(const Node& node) {
  if (node.kind == Node::kConstant || node.kind == Node::kRequire)
    return 1 + (SizeOf(node.dtype) > 8 || node.kind == Node::kRequire);
  if (node.kind == Node::kGather) return kTrivialCost;
  if (node.kind != Node::kMap) return 1;
  if (node.op == Op::kPhilox) return kCheapCost;
  constexpr Op kSlow[] = {Op::kPower, Op::kPowerOfScalar, Op::kRemainder, Op::kFloorDivide,
                          Op::kFmod};
  const bool slow = SignatureOf(node.op).rule == kMath || std::ranges::count(kSlow, node.op) > 0;
  return slow ? kTrivialCost : 1;
}

class Chooser {
 public:
  Chooser(std::span<const std::shared_ptr<Node>> nodes, const FusionOptions& options)
      : nodes_(nodes),
        options_(options),
        uses_(nodes.size()),
        formulas_(nodes.size()),
        stored_(nodes.size()) {}

  std::vector<bool> Run(std::span<const Tensor> wanted) && {
    for (uint32_t i = 0; i < nodes_.size(); ++i) {
      nodes_[i]->step = i;
      if (nodes_[i]->kind == Node::kUpdate || nodes_[i]->kind == Node::kScatter)
        last_updates_[nodes_[i]->inputs[0].node.get()] = i;
      for (size_t input = 0; input < nodes_[i]->inputs.size(); ++input) NoteUse(*nodes_[i], input);
    }
    for (const Tensor& tensor : wanted) {
      if (tensor.node->kind != Node::kStored) uses_[tensor.node->step].needs_memory = true;
    }
    size_t settled = 0;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const Node& node = *nodes_[i];
      if (IsFormula(node)) formulas_[i] = FormulaOf(node);
      const bool named = nodes_[i].use_count() > 1 + uses_[i].references;
      const bool needed = !IsFormula(node) || uses_[i].needs_memory || !CanInline(node);
      stored_[i] = needed || (named && !CanDefer(node));
      // Its name may yet be deleted.
      if (options_.only_settled && stored_[i] && !needed && node.bytes() > kTrivialBytes) break;
      if (EndsStep(i)) settled = i + 1;
    }
    if (options_.only_settled) stored_.resize(settled);
    return std::move(stored_);
  }

 private:
  // True if no later node can share its step.
  bool EndsStep(size_t i) const {
    return nodes_[i]->kind > Node::kReduce &&
           (i + 1 == nodes_.size() || nodes_[i + 1]->kind != Node::kResult);
  }

  void NoteUse(const Node& reader, size_t input) {
    const Tensor& view = reader.inputs[input];
    if (view.node->kind == Node::kStored) return;
    Uses& uses = uses_[view.node->step];
    ++uses.references;
    uses.last_reader = reader.step;
    if (!RepeatsInput(reader, input)) ++uses.readers;
    uses.needs_memory |= NeedsInputInMemory(reader, input);
    if (IsLeaf(*view.node)) return;
    const int64_t distinct = DistinctElements(view.layout);
    uses.needs_memory |= view.rank() - std::ranges::count(view.shape(), 1) > kMaxFusedAxes;
    uses.repeated |= view.size() > distinct;
    uses.narrowed |= distinct < view.node->size;
    uses.irregular |= !IsRegular(view);
  }

  Formula FormulaOf(const Node& node) const {
    Formula formula = {.cost = CostOf(node),
                       .reads = node.kind == Node::kIota,
                       .checks = node.kind == Node::kRequire};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Tensor& view = node.inputs[i];
      // A constant has an instruction for each use, and a gather reads its source in another way.
      if (RepeatsInput(node, i) && node.kind == Node::kMap && view.node->kind != Node::kConstant)
        continue;
      const Node& input = *view.node;
      Formula part = {.cost = 1, .reads = 1};
      if (input.kind == Node::kStored || stored_[input.step]) {
        part.read_bytes = DistinctElements(view.layout) * static_cast<int64_t>(SizeOf(input.dtype));
        part.reads_shared = input.storage && input.storage->IsShared();
        if (const auto update = last_updates_.find(&input);
            update != last_updates_.end() && update->second > node.step) {
          part.overwritten = {update->second, input.bytes()};
        }
      } else {
        part = formulas_[input.step];
      }
      formula.cost += part.cost;
      formula.reads += part.reads;
      formula.read_bytes += part.read_bytes;
      formula.flat &= input.size == 1 || (part.flat && view.layout.IsDense());
      formula.checks |= part.checks;
      formula.reads_shared |= part.reads_shared;
      formula.overwritten = std::min(formula.overwritten, part.overwritten);
    }
    return formula;
  }

  bool Expands(const Node& node) const {
    return 4 * formulas_[node.step].read_bytes <= node.bytes();
  }

  bool CanDefer(const Node& node) const {
    const Formula& formula = formulas_[node.step];
    // One that reads nothing is usually data that is made once and used often.
    const int most = formula.read_bytes == 0 ? kTrivialCost : kCheapCost;
    return options_.defer && (IsLeaf(node) || (node.bytes() >= kMinDeferredBytes && Expands(node) &&
                                               formula.cost <= most && !formula.reads_shared));
  }

  bool CanInline(const Node& node) const {
    if (IsLeaf(node)) return true;
    const Uses& uses = uses_[node.step];
    const Formula& formula = formulas_[node.step];
    if (!options_.fuse || formula.cost > kMaxCost || formula.reads > kMaxReads) return false;
    if ((uses.irregular && !formula.flat) || (uses.narrowed && formula.checks)) return false;
    // Reading a few old elements late would make the update copy the whole array.
    if (const auto [step, bytes] = formula.overwritten;
        step < uses.last_reader && 2 * node.bytes() <= bytes) {
      return false;
    }
    if (uses.repeated)
      return formula.cost <= kTrivialCost && (formula.read_bytes == 0 || node.size == 1);
    if (uses.readers <= 1) return true;
    return formula.cost <= kCheapCost && 4 * formula.read_bytes <= 5 * node.bytes();
  }

  const std::span<const std::shared_ptr<Node>> nodes_;
  const FusionOptions options_;
  std::vector<Uses> uses_;
  std::vector<Formula> formulas_;
  std::vector<bool> stored_;
  absl::flat_hash_map<const Node*, uint32_t> last_updates_;  // by target
};

}  // namespace

std::vector<bool> ChooseStored(std::span<const std::shared_ptr<Node>> nodes,
                               std::span<const Tensor> wanted, const FusionOptions& options) {
  return Chooser(nodes, options).Run(wanted);
}

bool EndsInNamedExpansion(std::span<const std::shared_ptr<Node>> nodes) {
  const auto newest = nodes.last(std::min(nodes.size(), kYoungNodes));
  const auto is_huge = [](const auto& node) { return node->bytes() >= kMinDeferredBytes; };
  if (std::ranges::none_of(newest, is_huge)) return false;
  struct Lineage {
    int64_t references = 0;
    int64_t source_bytes = 0;  // of the largest array that it is computed from, through formulas
  };
  absl::flat_hash_map<const Node*, Lineage> formulas;
  for (const std::shared_ptr<Node>& node : nodes) {
    int64_t source_bytes = 0;
    for (const Tensor& view : node->inputs) {
      const auto input = formulas.find(view.node.get());
      const bool is_formula = input != formulas.end();
      if (is_formula) ++input->second.references;
      source_bytes =
          std::max(source_bytes, is_formula ? input->second.source_bytes : view.node->bytes());
    }
    if (IsFormula(*node)) formulas[node.get()] = {.source_bytes = source_bytes};
  }
  return std::ranges::any_of(newest, [&](const std::shared_ptr<Node>& node) {
    if (!IsFormula(*node) || !is_huge(node)) return false;
    const Lineage& lineage = formulas.at(node.get());
    return node.use_count() > 1 + lineage.references && 4 * lineage.source_bytes <= node->bytes();
  });
}

int64_t DistinctElements(const Layout& layout) {
  int64_t count = 1;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.strides[axis] != 0 || layout.shape[axis] == 0) count *= layout.shape[axis];
  }
  return count;
}

}  // namespace gpuferry::server
