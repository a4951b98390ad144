#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/time/time.h"

#include "gpuferry/timing.h"

namespace gpuferry {
namespace v1 {
class PlanStep;
}  // namespace v1

// How array bytes reach the daemon. With kAuto and kShared, calls take a direct connection where
// one can be made, and otherwise gRPC.
enum class Transport {
  kAuto,    // through shared memory where that is possible and pays
  kGrpc,    // always over gRPC
  kShared,  // always through shared memory, or else the call fails
  kDirect,  // always over direct connections, or else the call fails
};

// How a client and a daemon prove who they are; docs/security.md explains it. What is empty is
// taken from the variable of that name, such as $GPUFERRY_CLIENT_TLS_CA. Files are reread as they
// change.
struct ClientSecurity {
  std::string tls_ca;  // a file; turns TLS on
  std::string tls_cert;
  std::string tls_key;
  std::string tls_server_name;  // in the daemon's certificate, if not that of its address
  std::string token;
  std::string token_file;
  bool insecure = false;  // allows a token to cross a network without TLS
};

struct ClientOptions {
  // HOST[:PORT] or unix:PATH, or several with commas between. If empty: $GPUFERRY_SERVER, or else
  // 127.0.0.1:7455. Each IP address of a host name counts as a daemon.
  std::string address;
  // The most connections that one transfer is spread over, from 1 to 64. Each is opened when it is
  // first needed.
  int connections = 8;
  absl::Duration connect_timeout = absl::Seconds(3);
  Transport transport = Transport::kAuto;
  // Lets a call spin on its core while it expects an answer soon, which saves a wake-up.
  bool busy_wait = true;
  ClientSecurity security = {};
  // How long after a daemon's first UNAVAILABLE a call that is safe to repeat is tried again.
  absl::Duration retry_time = absl::Seconds(5);
  // Of several daemons, clients with the same affinity make their buffers on the same one. If it
  // is empty, each client picks its own.
  std::string affinity = {};
  // Has the daemon keep this client's buffers for this long after it last heard of them, if that is
  // more than its own TTL. If zero: $GPUFERRY_CLIENT_BUFFER_TTL. Connect fails if it is refused.
  absl::Duration buffer_ttl = absl::ZeroDuration();
};

// How a transfer or computation went.
struct Report {
  // The daemon's view. Stages are summed over the calls; the total is the longest stripe's.
  // With the ring, `staging` is this process's own copying and the total is the stripes' mean.
  Timing timing;
  int stripes = 0;  // that ran at once
  int calls = 0;
  // The way of the arrays' bytes: "shared", with no CPU copy; "ring", copied through shared memory;
  // or inside the calls, which is "direct" under Transport::kDirect and otherwise "grpc".
  std::string transport = "grpc";
  // Why kAuto could not use shared memory, if it tried.
  std::string fallback_reason;
  // The kind of connection that the calls took: "direct" or "grpc".
  std::string carrier = "grpc";
  // Why no direct connection could be made, if one was wanted.
  std::string carrier_reason = {};
};

struct CallOptions {
  absl::Time deadline = absl::InfiniteFuture();
  std::stop_token stop;
  // Called as bytes move, from any thread but never from two at once. It must not throw. A retry
  // counts from zero again.
  std::function<void(uint64_t done_bytes, uint64_t total_bytes)> progress;
  // Filled in on success.
  Report* report = nullptr;
  // Takes the kernels of EvaluateProgram, EvaluateProgramToBuffers or a session's call.
  std::vector<v1::PlanStep>* plan = nullptr;
};

}  // namespace gpuferry
