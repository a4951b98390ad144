#pragma once

#include "absl/status/status.h"

#include "gpuferry/wire/address.h"

namespace gpuferry::server {

// Says why the daemon could not listen on `address`, which gRPC does not. gRPC would also unlink
// the Unix socket of a live daemon; this refuses one, and lets a stale one pass.
absl::Status CheckCanListen(const Address& address);

}  // namespace gpuferry::server
