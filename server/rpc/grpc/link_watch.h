#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/time/time.h"

#include "gpuferry/timing.h"

namespace gpuferry::server {

// Tells a slow link from a silent client during one wait. gRPC shows only whole messages, and one
// can take minutes, so this reads the kernel's counters of the TCP connection.
class LinkWatch {
 public:
  // The time to the next keepalive ping, and as long again for its answer.
  static constexpr absl::Duration kFrozenAfter = absl::Seconds(40);

  // `peer` is as gRPC writes it.
  explicit LinkWatch(std::string peer) : peer_(std::move(peer)) {}

  // True if the connection has carried bulk data since the last call. Never at the first, nor on a
  // Unix socket, nor once so much has passed that it must have been other calls' data.
  bool IsMoving();

  // As of the last IsMoving: the peer has not even answered the keepalive ping, and no bulk data
  // that could hold the ping up is moving.
  bool IsFrozen() const;

 private:
  struct Counters {
    uint64_t bytes = 0;
    uint32_t segments = 0;
    absl::Duration silence;  // of the peer
    Stopwatch age;
  };

  std::optional<Counters> Sample();

  const std::string peer_;
  std::optional<int> socket_;  // gRPC's; -1 if none was found
  std::optional<Counters> last_;
  uint64_t carried_ = 0;
  Stopwatch since_bulk_;
};

}  // namespace gpuferry::server
