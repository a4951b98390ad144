#pragma once

#include "absl/status/status.h"
#include "absl/time/time.h"

#include "server/device/device.h"
#include "server/rpc/server.h"

namespace gpuferry::server {

// Keeps SIGTERM, SIGINT and SIGHUP for Supervise. Call it before any thread starts.
void BlockSignals();

// Waits for a stop signal or the loss of the device, then drains the server: until its calls have
// ended, `drain_timeout` has passed or another signal comes. Returns the device's health.
// SIGHUP reloads the credentials.
absl::Status Supervise(Server& server, const Device& device, absl::Duration drain_timeout);

// Ends the process with `status` in a few seconds, unless it has ended by then. gRPC's shutdown
// waits for its socket writes, and one to a frozen client never ends.
void ExitSoon(int status);

}  // namespace gpuferry::server
