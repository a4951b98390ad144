#pragma once

#include "tests/bench/settings.h"

namespace gpuferry::bench {

// Element-wise work and a sum on buffers.
void ResidentExpressions(const Settings& settings);

// `repeats` arrays through Map, beside the same work in bulk, on the ring and over gRPC.
void ArrayStreams(const Settings& settings);

}  // namespace gpuferry::bench
