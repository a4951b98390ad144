#pragma once

// Transport settings that the daemon and its clients must agree on.

#include <cstdint>
#include <utility>
#include <vector>

#include "gpuferry/array.h"

namespace gpuferry {

// What a stock gRPC client accepts.
inline constexpr uint64_t kMaxMessageBytes = 4 * kMiB;
inline constexpr uint64_t kMaxInlineResultBytes = kMaxMessageBytes - 4 * kKiB;

// How much of a gRPC stream may be on its way.
inline constexpr int kWideWindowBytes = 8 * kMiB;

// gRPC channel arguments for both ends: flow control and keepalive.
std::vector<std::pair<const char*, int>> TransportArguments();

// For a program's own main(), before it starts threads or uses gRPC; never for a library, since
// it changes process-wide settings of malloc and gRPC.
void TuneProcessForTransfers();

// For such a program too, once it has blocked its signals: this starts threads. It keeps gRPC from
// shutting down, which can crash a thread of its own that polls for a broken connection.
void KeepGrpcUntilExit();

}  // namespace gpuferry
