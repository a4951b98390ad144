#pragma once

#include <optional>
#include <stop_token>

#include "absl/status/statusor.h"

#include "gpuferry/client.h"

namespace gpuferry::cli {

// What all commands share.
struct Shell {
  absl::StatusOr<Client> Connect() const;
  // The home daemon alone, whose address() then labels what was measured.
  Client HomeOf(const Client& all) const;
  absl::StatusOr<Client> ConnectToHome() const;
  // `client`, as Connect uses it.
  ClientOptions Options() const;
  // Tells the user if a daemon that seems local could share no memory.
  void NoteFallback(const Report& report) const;

  ClientOptions client;
  CallOptions call;
  std::optional<absl::Duration> timeout;  // as given; `call` has the deadline
  bool json = false;
};

// Turns SIGINT, SIGTERM and SIGHUP into a request to stop, so that a command can clean up. A few
// seconds after that, half a second after `deadline`, or at a second signal, it ends the process,
// which may be stuck on a pipe or a frozen daemon. Call it before any thread starts.
std::stop_token StartWatchdog(absl::Time deadline);

}  // namespace gpuferry::cli
