#pragma once

#include <cstddef>

namespace gpuferry::bench {

// The limit for any protocol: plain sockets on loopback, with a thread at each end of each.
void MeasureRawTcp(size_t count, int connections, int repeats);

}  // namespace gpuferry::bench
