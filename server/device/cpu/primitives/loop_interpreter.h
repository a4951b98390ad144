#pragma once

#include <memory>

#include "server/device/cpu/primitives/stepped_work.h"
#include "server/device/primitives.h"

namespace gpuferry::server::on_cpu {

// Runs a loop one instruction at a time over blocks of points, a block to a step. This call only
// copies; the first step sets up. A store may go where the same point was loaded from.
std::unique_ptr<SteppedWork> PrepareLoop(const LoopCall& call);

}  // namespace gpuferry::server::on_cpu
