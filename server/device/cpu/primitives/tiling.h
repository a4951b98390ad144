#pragma once

// Cuts the points of a loop into blocks. A block is a box that spans the fastest axes, however
// short they are, so an operand's elements lie in the same pattern in every block. Its points are
// called lanes, and a block at an edge has only the first of them.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "server/device/primitives.h"

namespace gpuferry::server::on_cpu {

// The offsets of a block's lanes from its first, as runs of equal length.
struct Pattern {
  // Calls `visit(lane, offset)` for the first `lanes`.
  template <typename Visit>
  void ForEach(int64_t lanes, Visit visit) const {
    const int64_t length = run;  // Copies, which no store can change.
    const int64_t step = stride;
    const int64_t* next = starts.data();
    for (int64_t lane = 0; lane < lanes; lane += length) {
      const int64_t start = *next++;
      const int64_t count = std::min(length, lanes - lane);
      if (step == 1) {  // apart, so that it is vectorised
        for (int64_t i = 0; i < count; ++i) visit(lane + i, start + i);
      } else {
        for (int64_t i = 0; i < count; ++i) visit(lane + i, start + i * step);
      }
    }
  }

  int64_t run = 1;
  int64_t stride = 0;
  std::vector<int64_t> starts = {0};
};

struct Block {
  int64_t OffsetIn(const LoopOperand& operand) const;

  Extents corner;  // the first point
  int64_t lanes;
};

// The blocks that combine into the same results follow each other.
class Tiling {
 public:
  explicit Tiling(const LoopCall& call);

  int64_t blocks() const { return blocks_; }
  int64_t blocks_per_result() const { return blocks_per_result_; }
  int64_t lanes() const { return kept_lanes_ * reduced_lanes_; }
  int64_t kept_lanes() const { return kept_lanes_; }
  int64_t reduced_lanes() const { return reduced_lanes_; }
  // Whether the lanes of one result are neighbours.
  bool along_rows() const { return along_rows_; }

  Block BlockAt(int64_t index) const;
  // Whether an operand has the same elements in every block.
  bool IsSameInAllBlocks(const Extents& strides) const;
  Pattern PatternOf(const Extents& strides) const { return PatternOver(strides, rank()); }
  // With one lane for each result.
  Pattern KeptPatternOf(const Extents& strides) const { return PatternOver(strides, kept_axes_); }

 private:
  int rank() const { return static_cast<int>(extents_.size()); }
  // The axis that changes `nth` fastest from lane to lane.
  int FastAxis(int nth) const;
  Pattern PatternOver(const Extents& strides, int axes) const;

  Extents extents_;
  Extents box_;
  int kept_axes_;
  bool along_rows_;
  int64_t blocks_ = 1;
  int64_t blocks_per_result_ = 1;
  int64_t kept_lanes_ = 1;
  int64_t reduced_lanes_ = 1;
};

}  // namespace gpuferry::server::on_cpu
