#pragma once

// A real matrix times a vector, as a loop. That reads the matrix as fast as memory allows whatever
// its shape, while cuBLAS takes up to twice as long for short rows.

#include <optional>

#include "server/device/primitives.h"

namespace gpuferry::server::loops {

// Nothing for any other routine or product.
std::optional<LoopCall> MatrixVectorLoop(const RoutineCall& call);

}  // namespace gpuferry::server::loops
