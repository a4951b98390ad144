#pragma once

// Moves the lanes of a block between memory, where they have a dtype, and registers, which are
// dense arrays of its register type.

#include <cstddef>
#include <cstdint>
#include <span>

#include "server/device/cpu/primitives/tiling.h"

namespace gpuferry::server::on_cpu {

// The block starts at element `first` of `data`.
void LoadLanes(Dtype dtype, const std::byte* data, int64_t first, const Pattern& pattern,
               int64_t lanes, std::byte* values);
void StoreLanes(Dtype dtype, std::byte* data, int64_t first, const Pattern& pattern, int64_t lanes,
                const std::byte* values);

// loop.h describes these.
void GatherLanes(Dtype dtype, const LoopOperand& from, std::span<const int64_t> offsets,
                 std::byte* values);
void ScatterLanes(const LoopOutput& output, const LoopOperand& to, std::span<const int64_t> offsets,
                  const std::byte* values);

}  // namespace gpuferry::server::on_cpu
