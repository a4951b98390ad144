#pragma once

#include "absl/status/status.h"

#include "server/engine/engine.h"
#include "server/rpc/grpc/grpc_stream.h"

namespace gpuferry::server {

// gRPC's own reflection service cannot be made to ask for a token, so the daemon serves it itself.
absl::Status ServeReflection(const Caller& caller, StreamCall& call);

}  // namespace gpuferry::server
