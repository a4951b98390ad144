#pragma once

#include <cstdint>
#include <vector>

#include "server/device/cuda/loops/lowered_loop.h"

namespace gpuferry::server::loops {

// The words that kernel/interpreter.h describes, or none if too many values are needed at once.
std::vector<uint64_t> WriteScript(const LoweredLoop& loop);

}  // namespace gpuferry::server::loops
