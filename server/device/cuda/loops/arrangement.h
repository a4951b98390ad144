#pragma once

// Chooses how a loop is spread over threads.

#include <array>
#include <cstdint>
#include <utility>

#include "server/device/cuda/loops/lowered_loop.h"
#include "server/device/primitives.h"

namespace gpuferry::server::loops {

// How a walk's elements lie within a pack.
enum class Access : uint8_t { kStrided, kSame, kAdjacent, kAligned };

// All that a compiled kernel depends on, besides its loop. kernel/skeletons.h describes the widths.
struct Variant {
  bool operator==(const Variant&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Variant& variant) {
    return Hash::combine_contiguous(std::move(hash), reinterpret_cast<const char*>(&variant),
                                    sizeof(variant));
  }

  int packed_axis() const { return (skeleton == Skeleton::kColumns ? kept_rank : rank) - 1; }

  Skeleton skeleton = Skeleton::kMap;
  uint8_t rank = 1;
  uint8_t kept_rank = 1;
  uint8_t group = 1;
  uint8_t width = 1;
  uint8_t batch = 1;
  uint8_t depth = 1;
  bool long_offsets = false;
  std::array<Access, kMaxWalks> accesses{};
};

// Geometry describes the numbers. They, the skeleton and the group fix a reduction's order, so they
// follow from the extents alone.
struct Arrangement {
  Variant variant;
  uint32_t slots = kThreads;
  uint32_t lanes = 1;
  uint32_t parts = 1;
};

Arrangement Arrange(const LoweredLoop& loop, const LoopCall& call);

// For a reduction of the only axis, which is to give `parts` results.
Arrangement ArrangeInParts(const LoweredLoop& loop, const LoopCall& call, uint32_t parts);

WordLayout LayoutOf(const LoweredLoop& loop, const Variant& variant);

// The address of a walk's first point, or an index's first value.
uint64_t StartOf(const Walk& walk, const LoopCall& call);

// The points among the axes [first, end).
int64_t CountAmong(const Extents& extents, int first, int end);

inline int64_t DivideUp(int64_t count, int64_t by) { return (count + by - 1) / by; }

}  // namespace gpuferry::server::loops
