#pragma once

#include <cstdint>

namespace gpuferry::server {

// The RAM that this process may use: the machine's, or its container's limit if that is lower.
uint64_t HostMemoryBytes();

}  // namespace gpuferry::server
