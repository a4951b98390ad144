#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "server/device/cpu/primitives/tiling.h"

namespace gpuferry::server::on_cpu {

// The type in which values of a register type are combined: int64, uint64, float64 or complex128.
Dtype WideType(Dtype type);

// Combines the blocks that belong to the same results, first lane by lane and then across lanes.
// Both are done as trees, so a sum's error grows with the logarithm of its length.
class BlockReducer {
 public:
  static std::unique_ptr<BlockReducer> Create(Combine combine, Dtype wide, const Tiling& tiling);
  virtual ~BlockReducer() = default;

  // `values` are of the wide type. Only kArgMin and kArgMax read `indices`.
  virtual void Add(const std::byte* values, const int64_t* indices, int64_t lanes) = 0;
  // Writes wide values or int64 indices, says how many, and starts afresh.
  virtual int64_t Finish(std::byte* results) = 0;
};

}  // namespace gpuferry::server::on_cpu
