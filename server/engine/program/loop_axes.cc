#include "server/engine/program/loop_axes.h"

#include <algorithm>
#include <cstdlib>

namespace gpuferry::server {
namespace {

using Axes = absl::InlinedVector<int, 4>;

// The first operand that moves along both axes decides.
bool IsFaster(const LoopCall& call, std::span<const int> priority, int a, int b) {
  for (const int operand : priority) {
    const int64_t along_a = std::abs(call.operands[operand].strides[a]);
    const int64_t along_b = std::abs(call.operands[operand].strides[b]);
    if (along_a != 0 && along_b != 0 && along_a != along_b) return along_a < along_b;
  }
  return a > b;
}

// By insertion, since the comparison is no strict order.
void SortSlowestFirst(const LoopCall& call, std::span<const int> priority, Axes& axes) {
  for (size_t sorted = 1; sorted < axes.size(); ++sorted) {
    for (size_t i = sorted; i > 0 && IsFaster(call, priority, axes[i - 1], axes[i]); --i)
      std::swap(axes[i - 1], axes[i]);
  }
}

// Leaves the fastest axis of each run that every operand passes with one stride, and adds the
// runs' lengths to `extents`.
void Merge(const LoopCall& call, Axes& axes, Extents& extents) {
  Axes merged;
  for (const int axis : axes) {
    const auto continues = [&](const LoopOperand& operand) {
      return operand.strides[merged.back()] == operand.strides[axis] * call.extents[axis];
    };
    if (!merged.empty() && std::ranges::all_of(call.operands, continues)) {
      merged.back() = axis;
      extents.back() *= call.extents[axis];
    } else {
      merged.push_back(axis);
      extents.push_back(call.extents[axis]);
    }
  }
  axes = merged;
}

}  // namespace

void ArrangeAxes(LoopCall& call, bool reduces, uint64_t reduced, std::span<const int> priority) {
  Axes kept;
  Axes folded;
  for (int axis = 0; axis < std::ssize(call.extents); ++axis) {
    if (call.extents[axis] > 1) ((reduced >> axis & 1) != 0 ? folded : kept).push_back(axis);
  }
  SortSlowestFirst(call, priority, kept);
  SortSlowestFirst(call, priority, folded);
  call.along_rows =
      !folded.empty() && (kept.empty() || IsFaster(call, priority, folded.back(), kept.back()));

  Extents extents;
  Merge(call, kept, extents);
  Merge(call, folded, extents);
  const bool needs_unit_axis = reduces ? folded.empty() : kept.empty();
  if (needs_unit_axis) extents.push_back(1);
  call.reduced_axes = reduces ? static_cast<int>(extents.size() - kept.size()) : 0;
  call.extents = extents;
  kept.insert(kept.end(), folded.begin(), folded.end());
  for (LoopOperand& operand : call.operands) {
    Extents strides(extents.size(), 0);
    for (size_t i = 0; i < kept.size(); ++i) strides[i] = operand.strides[kept[i]];
    operand.strides = std::move(strides);
  }
}

}  // namespace gpuferry::server
