#pragma once

// Transport settings that the daemon and its clients must agree on.

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

#include "gpuferry/array.h"

namespace gpuferry {

inline constexpr char kDefaultAddress[] = "127.0.0.1:7455";

// What a stock gRPC client accepts.
inline constexpr uint64_t kMaxMessageBytes = 4 * kMiB;
inline constexpr uint64_t kMaxInlineResultBytes = kMaxMessageBytes - 4 * kKiB;

// A trailer on a call that was refused before it had any effect.
inline constexpr char kBusyTrailer[] = "gpuferry-busy";

// A header on each unary call of a series that makes up one piece of work: kFirstPart until one of
// them has succeeded, and then kLaterPart. A draining daemon lets a series go on.
inline constexpr char kPartHeader[] = "gpuferry-part";
inline constexpr char kFirstPart[] = "first";
inline constexpr char kLaterPart[] = "later";

// A header with a number that stands for the caller's ring, and the trailer that answers it: how
// many rings are busy. Their clients share one host's cores.
inline constexpr char kRingHeader[] = "gpuferry-ring";
inline constexpr char kBusyRingsTrailer[] = "gpuferry-busy-rings";

// A trailer on a stream that had to wait for its turn: how many streams there were for each turn.
// A client that divides its stripes by this loses nothing, and spares the daemon memory.
inline constexpr char kQueueTrailer[] = "gpuferry-queue";

// A header that asks for an empty message now and then while the daemon waits for a stream's next
// one. On a slow link, the client's own ping would time out behind its data.
inline constexpr char kHeartbeatHeader[] = "gpuferry-heartbeat";

// $GPUFERRY_SERVER, or else kDefaultAddress.
std::string DefaultAddress();

// gRPC channel arguments for both ends: flow control and keepalive.
std::vector<std::pair<const char*, int>> TransportArguments();

// For a program's own main(), before it starts threads or uses gRPC; never for a library, since
// it changes process-wide settings of malloc and gRPC.
void TuneProcessForTransfers();

// For such a program too, once it has blocked its signals: this starts threads. It keeps gRPC from
// shutting down, which can crash a thread of its own that polls for a broken connection.
void KeepGrpcUntilExit();

// HOST:PORT, [IPV6]:PORT or unix:PATH.
struct Address {
  static absl::StatusOr<Address> Parse(std::string_view text);
  // Addresses as a client's user writes them: with commas between, and perhaps with white space, a
  // scheme or no port. tests/addresses.json has the cases.
  static absl::StatusOr<std::vector<Address>> ParseList(std::string_view text);

  bool is_unix() const { return !path.empty(); }
  // True for Unix sockets, loopback addresses and "localhost".
  bool IsLocal() const;
  std::string ToString() const;
  // As gRPC spells it.
  std::string ToUri() const;

  std::string path;
  std::string host;
  uint16_t port = 0;
  bool needs_tls = false;  // Its scheme said so.
};

}  // namespace gpuferry
