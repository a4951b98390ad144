#include "server/engine/program/planner.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"

namespace gpuferry::server {
namespace {

// A step on so many elements outlasts an attempt to plan what is pending.
constexpr int64_t kElementsToStartEarly = 1 << 22;

bool IsLargeStep(const Node& node) {
  const size_t targets = node.kind == Node::kUpdate || node.kind == Node::kScatter ? 1 : 0;
  return node.kind > Node::kReduce &&
         std::ranges::any_of(std::span(node.inputs).subspan(targets), [](const Tensor& input) {
           return input.size() >= kElementsToStartEarly;
         });
}

void MarkStored(Node& node) {
  node.kind = Node::kStored;
  node.inputs.clear();
  node.extra.reset();
}

// Over `shape`: in C order along the axes whose bits are `bit`, and standing still along the
// others.
Layout DenseAlong(const Extents& shape, uint64_t axes, uint64_t bit) {
  Extents own = shape;
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if ((axes >> axis & 1) != bit) own[axis] = 1;
  }
  return *Layout::Dense(own).Broadcast(shape);
}

// The parts of an array of `shape` that lie outside `region`, if that is a box.
std::optional<std::vector<Layout>> Surroundings(const Extents& shape, const Layout& region) {
  Layout rest = Layout::Dense(shape);
  if (region.strides != rest.strides) return std::nullopt;
  std::vector<Layout> slabs;
  for (int axis = 0; axis < rest.rank(); ++axis) {
    const int64_t start = region.offset / rest.strides[axis] % shape[axis];
    const int64_t end = start + region.shape[axis];
    if (end > shape[axis]) return std::nullopt;
    if (start > 0) slabs.push_back(rest.Slice(axis, 0, start));
    if (start > 0 && start == shape[axis] - end) {  // One loop takes both borders.
      slabs.back() = slabs.back().InsertAxis(0);
      slabs.back().shape[0] = 2;
      slabs.back().strides[0] = end * rest.strides[axis];
    } else if (end < shape[axis]) {
      slabs.push_back(rest.Slice(axis, end, shape[axis] - end));
    }
    rest = rest.Slice(axis, start, region.shape[axis]);
  }
  return slabs;
}

// As Executor::Run counts it.
double WorkOf(const RoutineCall& call, uint64_t bytes) {
  // The others grow faster than their data.
  if (!std::holds_alternative<MatrixProduct>(call.routine))
    return std::pow(static_cast<double>(bytes), 1.25);
  constexpr double kMultiplicationsInStep = 8;
  const double multiplications = static_cast<double>(call.results[0].layout.size()) *
                                 static_cast<double>(call.inputs[0].layout.shape.back());
  return static_cast<double>(bytes) + multiplications / kMultiplicationsInStep;
}

}  // namespace

absl::Status Planner::Flush(Graph& graph, std::span<const Tensor> wanted,
                            const FusionOptions& options) {
  std::vector<std::shared_ptr<Node>> nodes = graph.LivePending();
  const std::vector<bool> stored = ChooseStored(nodes, wanted, options);
  // Only readers and names may keep a node now, so that memory is reused as early as can be.
  graph.pending.assign(nodes.begin(), nodes.end());
  nodes.clear();

  stopped_ = absl::OkStatus();
  for (size_t i = 0; i < stored.size(); ++i) {
    const std::shared_ptr<Node> node = stored[i] ? graph.pending[i].lock() : nullptr;
    if (!node) continue;
    if (const absl::Status status = stopped_.ok() ? Compute(node) : stopped_; !status.ok())
      NoteFailure(*node, status);
    MarkStored(*node);
    // A member that only this node read needs no memory.
    std::erase_if(members_, [](const Member& member) { return member.node.use_count() == 1; });
    if (!options.fuse || members_.empty()) CloseLoop();
  }
  CloseLoop();
  results_.clear();
  std::erase_if(graph.pending, [](const std::weak_ptr<Node>& weak) {
    const std::shared_ptr<Node> node = weak.lock();
    return !node || node->kind == Node::kStored;
  });
  seen_ = graph.pending.size();
  return stopped_;
}

absl::Status Planner::StartEarly(Graph& graph, FusionOptions options) {
  bool large = false;
  for (; seen_ < graph.pending.size(); ++seen_) {
    if (const std::shared_ptr<Node> node = graph.pending[seen_].lock()) large |= IsLargeStep(*node);
  }
  options.only_settled = true;
  return large ? Flush(graph, {}, options) : absl::OkStatus();
}

void Planner::NoteFailure(Node& node, const absl::Status& why) {
  // An error with a position is an input's, which may be from an earlier call.
  const bool lost =
      PositionOf(why).statement == 0 &&
      (absl::IsCancelled(why) || absl::IsDeadlineExceeded(why) || absl::IsAborted(why));
  if (lost) stopped_.Update(why);
  node.verdict = Verdict::Failed(
      At(node.position,
         lost ? absl::AbortedError(absl::StrCat("its result was lost: ", why.message())) : why));
  node.storage.reset();
}

absl::Status Planner::Compute(const std::shared_ptr<Node>& node) {
  if (node->kind == Node::kFailed) return node->extra->error;
  if (node->kind <= Node::kReduce && node->size > 0) return JoinOrBeginLoop(node);
  CloseLoop();
  if (node->kind == Node::kRoutine) return CallRoutine(*node);
  if (node->kind == Node::kResult || node->size == 0) {
    GF_RETURN_IF_ERROR(InheritVerdicts(*node));
    // A routine's results follow it directly.
    if (node->kind == Node::kResult) node->storage = std::move(results_[node->axes]);
    if (node->storage) return absl::OkStatus();
    GF_ASSIGN_OR_RETURN(node->storage, executor_.Allocate(0));
    return absl::OkStatus();
  }
  return node->kind == Node::kConcat ? Concatenate(*node) : Overwrite(*node);
}

absl::Status Planner::JoinOrBeginLoop(const std::shared_ptr<Node>& node) {
  const bool reduces = node->kind == Node::kReduce;
  const Extents& shape = reduces ? node->inputs[0].shape() : node->shape;
  if (!members_.empty() && shape == builder_.shape() &&
      (!reduces || reduced_axes_.value_or(node->axes) == node->axes)) {
    const LoopBuilder::Size before = builder_.size();
    absl::StatusOr<bool> joined = TryToJoin(node, shape);
    if (joined.value_or(false)) return absl::OkStatus();
    builder_.ShrinkTo(before);
    GF_RETURN_IF_ERROR(joined.status());
  }
  CloseLoop();
  builder_.Begin(shape);
  GF_ASSIGN_OR_RETURN(const bool begun, TryToJoin(node, shape));
  return begun ? absl::OkStatus()
               : absl::InternalError("a formula reads a value that has no memory");
}

absl::StatusOr<bool> Planner::TryToJoin(const std::shared_ptr<Node>& node, const Extents& shape) {
  const bool reduces = node->kind == Node::kReduce;
  absl::StatusOr<LoopBuilder::Register> value =
      reduces ? builder_.Emit(*node->inputs[0].node, node->inputs[0].layout)
              : builder_.Emit(*node, Layout::Dense(shape));
  if (LoopBuilder::IsUnavailable(value.status())) return false;
  GF_RETURN_IF_ERROR(value.status());
  LoopOutput output = {reduces ? LoopOutput::kReduce : LoopOutput::kStore, node->dtype, 0,
                       value->instruction};
  if (reduces) output.combine = node->combine;
  if (output.combine == Combine::kArgMin || output.combine == Combine::kArgMax)
    output.index = builder_.Index(DenseAlong(shape, node->axes, 1));
  if (!members_.empty() && !builder_.IsSmall(members_.size() + 1)) return false;

  if (reduces) reduced_axes_ = node->axes;
  node->verdict = std::move(value->verdict);
  members_.push_back({node, output, DenseAlong(shape, reduces ? node->axes : 0, 0)});
  return true;
}

void Planner::CloseLoop() {
  if (const absl::Status status = stopped_.ok() && !members_.empty() ? RunMembers() : stopped_;
      !status.ok()) {
    for (const Member& member : members_) NoteFailure(*member.node, status);
  }
  members_.clear();
  reduced_axes_.reset();
  builder_.Begin({});
  stopped_.Update(executor_.NoteVerdictsQueued());
}

absl::Status Planner::RunMembers() {
  bool reduces = false;
  for (const auto& [node, output, layout] : members_) {
    GF_ASSIGN_OR_RETURN(node->storage, executor_.Allocate(node->bytes()));
    builder_.AddOutput(output, node->storage, layout, 0);
    reduces |= output.kind == LoopOutput::kReduce;
  }
  return builder_.Run(reduces ? *reduced_axes_ : 0, members_.back().node->position);
}

absl::Status Planner::Overwrite(Node& node) {
  const Extents shape = node.inputs[1].shape();
  const bool empty = CountOf(shape) == 0;
  GF_RETURN_IF_ERROR(InheritVerdicts(node));
  const std::shared_ptr<Node> target = std::move(node.inputs[0].node);
  builder_.Begin(shape);
  // The values, and then a scatter's offsets.
  absl::InlinedVector<std::pair<uint16_t, Dtype>, 2> sources;
  for (const Tensor& input : std::span(node.inputs).subspan(empty ? node.inputs.size() : 1)) {
    GF_ASSIGN_OR_RETURN(LoopBuilder::Register value, builder_.Emit(*input.node, input.layout));
    node.verdict = executor_.verdicts().Join(node.verdict, std::move(value.verdict));
    sources.emplace_back(value.instruction, input.dtype());
  }
  node.inputs.clear();

  const bool scatters = node.kind == Node::kScatter;
  const bool overlaps = builder_.Reads(*target->storage);
  const bool in_place = target.use_count() == 1 && !target->storage->IsShared() &&
                        (!overlaps || 2 * CountOf(shape) <= node.size);
  if (in_place && overlaps) {  // The right side is computed first.
    const Layout dense = Layout::Dense(shape);
    absl::InlinedVector<std::shared_ptr<Storage>, 2> copies;
    for (const auto& [instruction, dtype] : sources) {
      GF_ASSIGN_OR_RETURN(copies.emplace_back(), executor_.Allocate(dense.size() * SizeOf(dtype)));
      builder_.AddOutput({LoopOutput::kStore, dtype, 0, instruction}, copies.back(), dense, 0);
    }
    GF_RETURN_IF_ERROR(builder_.Run(0, node.position));
    builder_.Begin(shape);
    for (size_t i = 0; i < sources.size(); ++i)
      sources[i].first = builder_.Load(copies[i], sources[i].second, dense);
  }
  if (in_place) {
    node.storage = target->storage;
  } else {
    GF_RETURN_IF_ERROR(CopyAround(node, target->storage, scatters ? nullptr : &node.extra->region));
  }
  if (empty) return absl::OkStatus();
  builder_.AddOutput({scatters ? node.scatter : LoopOutput::kStore, node.dtype, 0, sources[0].first,
                      scatters ? sources[1].first : uint16_t{0}},
                     node.storage,
                     scatters ? Layout{shape, Extents(shape.size(), 0)} : node.extra->region,
                     scatters ? node.size : 0);
  return builder_.Run(0, node.position);
}

absl::Status Planner::CopyAround(Node& node, const std::shared_ptr<Storage>& old,
                                 const Layout* region) {
  GF_ASSIGN_OR_RETURN(node.storage, executor_.Allocate(node.bytes()));
  std::optional<std::vector<Layout>> slabs;
  if (region != nullptr && 2 * region->size() > node.size && node.bytes() > 16 * int64_t{kMiB})
    slabs = Surroundings(node.shape, *region);
  if (!slabs) return executor_.RunCopy(node.storage->data, old->data, node.bytes(), node.position);
  LoopBuilder copier(executor_);
  for (const Layout& slab : *slabs) {
    copier.Begin(slab.shape);
    copier.AddOutput({LoopOutput::kStore, node.dtype, 0, copier.Load(old, node.dtype, slab)},
                     node.storage, slab, 0);
    GF_RETURN_IF_ERROR(copier.Run(0, node.position));
  }
  return absl::OkStatus();
}

absl::Status Planner::Concatenate(Node& node) {
  GF_RETURN_IF_ERROR(InheritVerdicts(node));
  GF_ASSIGN_OR_RETURN(node.storage, executor_.Allocate(node.bytes()));
  const Layout whole = Layout::Dense(node.shape);
  const int axis = static_cast<int>(node.axes);
  int64_t start = 0;
  for (const Tensor& part : node.inputs) {
    if (part.size() == 0) continue;
    builder_.Begin(part.shape());
    GF_ASSIGN_OR_RETURN(LoopBuilder::Register value, builder_.Emit(*part.node, part.layout));
    node.verdict = executor_.verdicts().Join(node.verdict, std::move(value.verdict));
    builder_.AddOutput({LoopOutput::kStore, node.dtype, 0, value.instruction}, node.storage,
                       whole.Slice(axis, start, part.shape()[axis]), 0);
    GF_RETURN_IF_ERROR(builder_.Run(0, node.position));
    GF_RETURN_IF_ERROR(executor_.NoteVerdictsQueued());
    start += part.shape()[axis];
  }
  return absl::OkStatus();
}

absl::Status Planner::CallRoutine(Node& node) {
  results_.clear();
  GF_RETURN_IF_ERROR(InheritVerdicts(node));
  const Routine& routine = node.extra->routine;
  RoutineCall call = {routine};
  PlanStep step = {.position = node.position};
  std::vector<std::shared_ptr<Storage>> copies;
  for (const Tensor& input : node.inputs) {
    std::byte* data = input.node->storage->data;
    // A radix sort reads its keys twice, and would write astray if another call changed them.
    if (std::holds_alternative<Sort>(routine) && input.node->storage->IsShared()) {
      GF_ASSIGN_OR_RETURN(copies.emplace_back(), executor_.Allocate(input.node->bytes()));
      GF_RETURN_IF_ERROR(
          executor_.RunCopy(copies.back()->data, data, input.node->bytes(), node.position));
      data = copies.back()->data;
    }
    call.inputs.push_back({input.dtype(), data, input.layout});
    step.bytes += DistinctElements(input.layout) * SizeOf(input.dtype());
  }
  for (const TensorSpec& spec : node.extra->results) {
    const uint64_t bytes = CountOf(spec.shape) * SizeOf(spec.dtype);
    GF_ASSIGN_OR_RETURN(results_.emplace_back(), executor_.Allocate(bytes));
    call.results.push_back({spec.dtype, results_.back()->data, Layout::Dense(spec.shape)});
    step.bytes += bytes;
  }
  const double work = WorkOf(call, step.bytes);
  return executor_.Run(std::move(call), work, [&] {
    step.description = std::visit([](const auto& kind) { return kind.kName; }, routine);
    for (const Tensor& input : node.inputs)
      absl::StrAppend(&step.description, " ", Format(input.shape()));
    return step;
  });
}

absl::Status Planner::InheritVerdicts(Node& node) {
  for (const Tensor& input : node.inputs) {
    if (!input.node->verdict) continue;
    GF_RETURN_IF_ERROR(input.node->verdict->status());
    node.verdict = executor_.verdicts().Join(node.verdict, input.node->verdict);
  }
  return absl::OkStatus();
}

}  // namespace gpuferry::server
