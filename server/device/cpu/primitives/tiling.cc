#include "server/device/cpu/primitives/tiling.h"

#include "server/device/cpu/primitives/stepped_work.h"

namespace gpuferry::server::on_cpu {
namespace {

// Small enough for the registers of a usual loop to stay in the first-level cache.
constexpr int64_t kMaxLanes = 512;

}  // namespace

int64_t Block::OffsetIn(const LoopOperand& operand) const {
  int64_t offset = operand.offset;
  for (size_t axis = 0; axis < corner.size(); ++axis)
    offset += corner[axis] * operand.strides[axis];
  return offset;
}

Tiling::Tiling(const LoopCall& call)
    : extents_(call.extents),
      box_(extents_.size(), 1),
      kept_axes_(rank() - call.reduced_axes),
      along_rows_(call.along_rows) {
  int64_t room = kMaxLanes;
  for (int nth = 0; nth < rank(); ++nth) {
    const int axis = FastAxis(nth);
    box_[axis] = std::min(extents_[axis], room);
    room /= box_[axis];  // 1, once an axis is cut
    const int64_t boxes = DivideUp(extents_[axis], box_[axis]);
    blocks_ *= boxes;
    if (axis < kept_axes_) {
      kept_lanes_ *= box_[axis];
    } else {
      reduced_lanes_ *= box_[axis];
      blocks_per_result_ *= boxes;
    }
  }
}

int Tiling::FastAxis(int nth) const {
  return along_rows_ ? rank() - 1 - nth : (kept_axes_ + rank() - 1 - nth) % rank();
}

Block Tiling::BlockAt(int64_t index) const {
  Block block = {Extents(extents_.size()), 1};
  for (int axis = rank() - 1; axis >= 0; --axis) {
    const int64_t boxes = DivideUp(extents_[axis], box_[axis]);
    block.corner[axis] = index % boxes * box_[axis];
    block.lanes *= std::min(box_[axis], extents_[axis] - block.corner[axis]);
    index /= boxes;
  }
  return block;
}

bool Tiling::IsSameInAllBlocks(const Extents& strides) const {
  for (int axis = 0; axis < rank(); ++axis) {
    if (strides[axis] != 0 && box_[axis] < extents_[axis]) return false;
  }
  return true;
}

Pattern Tiling::PatternOver(const Extents& strides, int axes) const {
  Pattern pattern;
  for (int nth = 0; nth < rank(); ++nth) {
    const int axis = FastAxis(nth);
    if (axis >= axes || box_[axis] == 1) continue;
    if (pattern.run == 1) pattern.stride = strides[axis];
    const size_t runs = pattern.starts.size();
    if (runs == 1 && strides[axis] == pattern.run * pattern.stride) {
      pattern.run *= box_[axis];
      continue;
    }
    pattern.starts.resize(runs * box_[axis]);
    for (size_t i = runs; i < pattern.starts.size(); ++i) {
      pattern.starts[i] = pattern.starts[i - runs] + strides[axis];
    }
  }
  return pattern;
}

}  // namespace gpuferry::server::on_cpu
