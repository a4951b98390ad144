#pragma once

// Lays several element-wise formulas end to end in one slot of the ring, so that they share a call.

#include <span>

#include "client/cpp/src/formula.h"

namespace gpuferry {

// What the formulas of one pack may move together. Each array is padded a little.
inline constexpr uint64_t kMaxPackBytes = Ring::kSlotBytes - 8 * kKiB;

// True if it is element-wise and all of its arrays are in ordinary memory.
bool CanPack(const Session::Local& local, const Formula& formula);

// The formulas differ only in their arrays' addresses and shapes.
absl::Status RunPacked(Session& session, Session::Local& local, Operation& operation,
                       std::span<const Formula* const> formulas);

}  // namespace gpuferry
