#include "gpuferry/wire/transport.h"

#include <malloc.h>

#include <algorithm>
#include <cstdlib>

#include "grpc/grpc.h"
#include "grpcpp/version_info.h"

#include "gpuferry/base/cpus.h"

namespace gpuferry {

std::vector<std::pair<const char*, int>> TransportArguments() {
  constexpr int kKeepaliveMs = 20'000;
  return {
      {GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, kMaxMessageBytes},
      {GRPC_ARG_HTTP2_MAX_FRAME_SIZE, kMaxMessageBytes},
      // A fixed window: probing starts each connection slowly and lets its memory grow unbounded.
      {GRPC_ARG_HTTP2_BDP_PROBE, 0},
      {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kWideWindowBytes},
      // Each end pings during calls, and tolerates pings four times as often as it sends them.
      {GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs},
      {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMs},
      {"grpc.http2.ping_timeout_ms", kKeepaliveMs},  // Newer gRPC goes by this one.
      {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
      {GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, kKeepaliveMs / 4},
  };
}

void TuneProcessForTransfers() {
  // gRPC allocates and frees its receive buffers at line rate. By default glibc hands them back
  // to the kernel each time, and every page then faults in again.
  mallopt(M_MMAP_THRESHOLD, 16 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 64 * kMiB);
  // Each arena keeps its own peak, and any thread may read a socket. With glibc's eight arenas a
  // core, memory would creep up for a long time. With too few, TLS waits for their locks: gRPC
  // allocates every 8 KiB that it encrypts or decrypts.
  if (std::getenv("MALLOC_ARENA_MAX") == nullptr)
    mallopt(M_ARENA_MAX, std::clamp(UsableCpus() / 4, 2, 4));
#if GRPC_CPP_VERSION_MAJOR * 1000 + GRPC_CPP_VERSION_MINOR >= 1060  // Older ones may complain.
  // Lets the thread that waits for a call read its socket, which saves several hand-offs a call.
  setenv("GRPC_EXPERIMENTS", "-event_engine_client,-event_engine_listener", /*replace=*/0);
#endif
}

void KeepGrpcUntilExit() { grpc_init(); }

}  // namespace gpuferry
