#include "server/device/cuda/loops/arrangement.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>

namespace gpuferry::server::loops {
namespace {

constexpr int kVectorBytes = 16;
constexpr int kGroup = 4;
// Each copy of a long body adds to the compile time and gains nothing.
constexpr int kMaxPackedInstructions = 320;
constexpr int kMaxBatchedInstructions = 256;
// A smaller loop needs all the threads that it can get, rather than more work for each.
constexpr int64_t kLeastPointsToBatch = 1 << 17;
// About twice what a large GPU runs at once.
constexpr int64_t kEnoughTiles = 2048;
// Merging costs more along columns, so there each tile is larger and has more loads in flight.
constexpr int64_t kEnoughColumnTiles = 512;

int64_t FloorPower(int64_t number) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(number, 1)));
}

int64_t StrideAlong(const Walk& walk, const LoopCall& call, int axis) {
  return call.operands[walk.operand].strides[axis];
}

Variant BasicVariant(const LoweredLoop& loop, const LoopCall& call) {
  const auto rank = static_cast<uint8_t>(call.extents.size());
  Variant variant = {.rank = rank, .kept_rank = rank};
  if (!loop.reductions.empty()) variant.kept_rank -= call.reduced_axes;
  for (const Walk& walk : loop.walks) {
    int64_t reach = 0;
    for (int axis = 0; axis < rank; ++axis)
      reach += (call.extents[axis] - 1) * std::abs(StrideAlong(walk, call, axis));
    variant.long_offsets |= reach > std::numeric_limits<int32_t>::max();
  }
  return variant;
}

Access AccessOf(const Walk& walk, const LoopCall& call, int packed_axis, int width) {
  const int64_t stride = StrideAlong(walk, call, packed_axis);
  if (walk.use == Walk::kResult || walk.use == Walk::kIndex) return Access::kStrided;
  if (stride != 1) return stride == 0 ? Access::kSame : Access::kStrided;
  uint64_t bits = StartOf(walk, call);
  for (int axis = 0; axis < std::ssize(call.extents); ++axis) {
    if (axis != packed_axis) bits |= StrideAlong(walk, call, axis) * walk.size;
  }
  const bool aligned = (bits & (std::min(kVectorBytes, width * walk.size) - 1)) == 0;
  return aligned ? Access::kAligned : Access::kAdjacent;
}

void SetWidth(Variant& variant, const LoweredLoop& loop, const LoopCall& call, int width) {
  variant.width = width;
  variant.accesses = {};
  for (size_t i = 0; width > 1 && i < loop.walks.size(); ++i)
    variant.accesses[i] = AccessOf(loop.walks[i], call, variant.packed_axis(), width);
}

bool CanPack(const LoweredLoop& loop, int width) {
  return width * std::ssize(loop.instructions) <= kMaxPackedInstructions;
}

// The points that fill a vector of the widest type that the loop streams along its last axis.
int VectorWidth(const LoweredLoop& loop, const LoopCall& call) {
  int widest = 0;
  for (const Walk& walk : loop.walks) {
    if (walk.use != Walk::kIndex && call.operands[walk.operand].strides.back() != 0)
      widest = std::max<int>(widest, walk.size);
  }
  int width = widest == 0 ? 1 : kVectorBytes / widest;
  while (width > 1 && !CanPack(loop, width)) width /= 2;
  return width;
}

// Halves `packs` until a thread can hold their inputs, and their code is of a tolerable size.
int Affordable(const LoweredLoop& loop, int width, int packs) {
  constexpr int kMaxInputBytes = 192;
  int bytes = 0;
  for (const Walk& walk : loop.walks) bytes += walk.use == Walk::kLoad ? walk.size : 0;
  const int size = static_cast<int>(loop.instructions.size()) + 8 * loop.bulky;
  while (packs > 1 && (packs * width * size > kMaxBatchedInstructions ||
                       packs * width * bytes > kMaxInputBytes)) {
    packs /= 2;
  }
  return packs;
}

// Adjacent threads are a pack apart, so a walk that is read singly wastes most of each access.
bool SuitsPacks(const Variant& variant, const LoweredLoop& loop, const LoopCall& call) {
  if (variant.rank > 1 && call.extents.back() % variant.width != 0) return false;
  int misaligned = 0;
  for (size_t i = 0; i < loop.walks.size(); ++i) {
    const Access access = variant.accesses[i];
    if (loop.walks[i].use == Walk::kIndex || access == Access::kAligned) continue;
    if (loop.walks[i].use == Walk::kStore || access == Access::kStrided) return false;
    misaligned += access == Access::kAdjacent ? 1 : 0;
  }
  return misaligned <= 2;
}

Variant ArrangeMap(const LoweredLoop& loop, const LoopCall& call) {
  Variant variant = BasicVariant(loop, call);
  SetWidth(variant, loop, call, VectorWidth(loop, call));
  if (!SuitsPacks(variant, loop, call)) SetWidth(variant, loop, call, 1);
  if (CountAmong(call.extents, 0, variant.rank) < kLeastPointsToBatch) return variant;
  if (variant.width > 1) {
    // Three whole vectors for each thread keep the memory busy as it is.
    const auto vectors = std::ranges::count(variant.accesses, Access::kAligned);
    variant.batch = Affordable(loop, variant.width, vectors > 3 ? 1 : 2);
    return variant;
  }
  variant.batch = Affordable(loop, 1, 8);
  if (variant.batch > 1 && variant.rank > 1 && call.extents.back() >= 64 &&
      call.extents[variant.rank - 2] >= 32) {
    variant.skeleton = Skeleton::kStacks;
  }
  return variant;
}

// Short rows get few lanes, so that most of the work is loading rather than merging.
void ShareRows(Arrangement& arrangement, int64_t kept, int64_t reduced) {
  const int group = arrangement.variant.group;
  const int64_t groups = DivideUp(reduced, group);
  int64_t lanes = FloorPower(groups / 4);
  if (group > 1 && groups >= 4) lanes = std::max<int64_t>(lanes, 4);
  if (lanes > 32 && kept >= 256) lanes = std::max<int64_t>(FloorPower(reduced / 64), 32);
  arrangement.lanes = std::min<int64_t>(lanes, kThreads);
  arrangement.slots = kThreads / arrangement.lanes;
}

// Few columns get all the threads that are left over as lanes, which then read adjacent rows.
void ShareColumns(Arrangement& arrangement, int64_t kept, int64_t reduced) {
  const int64_t groups = kept / arrangement.variant.group;
  const int64_t widest = kThreads / std::min<int64_t>(FloorPower(reduced / 16), 8);
  arrangement.slots = DivideUp(groups, DivideUp(groups, widest));
  arrangement.lanes = std::min<int64_t>(kThreads / arrangement.slots, DivideUp(reduced, 4));
}

void ChooseWidths(Variant& variant, const LoweredLoop& loop, const LoopCall& call) {
  SetWidth(variant, loop, call, CanPack(loop, variant.group) ? variant.group : 1);
  const int packs = (variant.width > 1 ? 4 : 8) * (variant.skeleton == Skeleton::kColumns ? 2 : 1);
  if (variant.width == variant.group) variant.batch = Affordable(loop, variant.width, packs);
}

Arrangement ArrangeReduction(const LoweredLoop& loop, const LoopCall& call) {
  Arrangement arrangement = {BasicVariant(loop, call)};
  Variant& variant = arrangement.variant;
  const int64_t kept = CountAmong(call.extents, 0, variant.kept_rank);
  const int64_t reduced = CountAmong(call.extents, variant.kept_rank, variant.rank);
  const bool rows = call.along_rows || kept == 1;
  variant.skeleton = rows ? Skeleton::kRows : Skeleton::kColumns;
  if (variant.rank == 1 || call.extents[variant.packed_axis()] % kGroup == 0)
    variant.group = kGroup;
  (rows ? ShareRows : ShareColumns)(arrangement, kept, reduced);

  // Too few results to fill the GPU are computed in parts, of at least 32 points for each thread.
  const int64_t tiles = DivideUp(kept, int64_t{arrangement.slots} * (rows ? 1 : variant.group));
  const int64_t steps = DivideUp(reduced, int64_t{arrangement.lanes} * (rows ? variant.group : 1));
  const int64_t enough = rows ? kEnoughTiles : kEnoughColumnTiles;
  arrangement.parts = std::max<int64_t>(std::min(steps * variant.group / 32, enough / tiles), 1);

  ChooseWidths(variant, loop, call);
  if (!rows && steps >= 4) variant.batch = std::min<int64_t>(variant.batch, FloorPower(steps));
  // A thread with too few steps for a batch takes several results instead. It may visit a point
  // twice, which an atomic addition would show.
  if (steps < variant.batch && arrangement.parts == 1) {
    const bool adds =
        std::ranges::count(loop.writes, LoopOutput::kScatterAdd, &LoopOutput::kind) > 0;
    if (!adds && kept * reduced >= kLeastPointsToBatch && (rows || variant.width == 1))
      variant.depth = std::min<int>(variant.batch, 4);
    variant.batch = 1;
  }
  return arrangement;
}

}  // namespace

Arrangement Arrange(const LoweredLoop& loop, const LoopCall& call) {
  return loop.reductions.empty() ? Arrangement{ArrangeMap(loop, call)}
                                 : ArrangeReduction(loop, call);
}

Arrangement ArrangeInParts(const LoweredLoop& loop, const LoopCall& call, uint32_t parts) {
  Variant variant = BasicVariant(loop, call);
  variant.skeleton = Skeleton::kRows;
  variant.group = VectorWidth(loop, call);
  ChooseWidths(variant, loop, call);
  return {.variant = variant, .slots = 1, .lanes = kThreads, .parts = parts};
}

WordLayout LayoutOf(const LoweredLoop& loop, const Variant& variant) {
  return {.scalars = static_cast<uint16_t>(loop.scalars),
          .tables = static_cast<uint8_t>(loop.tables.size()),
          .walks = static_cast<uint8_t>(loop.walks.size()),
          .rank = variant.rank,
          .kept_rank = variant.kept_rank};
}

uint64_t StartOf(const Walk& walk, const LoopCall& call) {
  const LoopOperand& operand = call.operands[walk.operand];
  const uint64_t origin = walk.use == Walk::kIndex ? 0 : reinterpret_cast<uintptr_t>(operand.data);
  return origin + operand.offset * walk.size;
}

int64_t CountAmong(const Extents& extents, int first, int end) {
  int64_t count = 1;
  for (int axis = first; axis < end; ++axis) count *= extents[axis];
  return count;
}

}  // namespace gpuferry::server::loops
