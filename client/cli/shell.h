#pragma once

#include <optional>
#include <stop_token>

#include "absl/status/statusor.h"

#include "gpuferry/client.h"

namespace gpuferry::cli {

// What all commands share.
struct Shell {
  absl::StatusOr<Client> Connect() const;

  ClientOptions client;
  CallOptions call;
  bool json = false;
};

// Turns SIGINT and SIGTERM into a request to stop, so that a command can clean up. A second
// signal, or a few seconds, end the process. Call it before any thread starts.
std::stop_token StopOnSignal();

}  // namespace gpuferry::cli
