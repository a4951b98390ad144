#pragma once

#include <cstdint>
#include <span>

#include "server/device/primitives.h"

namespace gpuferry::server {

// Puts a call's axes into the form that LoopCall describes: it drops those of extent 1, orders the
// others by memory and merges neighbours. `reduced` has a bit for each reduced axis, and
// `priority` lists operands by how much their order in memory matters.
void ArrangeAxes(LoopCall& call, bool reduces, uint64_t reduced, std::span<const int> priority);

}  // namespace gpuferry::server
