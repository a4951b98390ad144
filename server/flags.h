#pragma once

#include <optional>
#include <string>

#include "gpuferry/wire/address.h"
#include "server/engine/engine.h"
#include "server/logging.h"
#include "server/rpc/server.h"

namespace gpuferry::server {

struct Flags {
  bool check_config = false;
  bool no_direct = false;
  std::string backend = "auto";
  std::optional<int> device;
  absl::Duration drain_timeout = absl::Seconds(10);
  std::optional<absl::Duration> device_timeout;
  LogLevel log_level = LogLevel::kInfo;
  Engine::Options engine;
  Server::Options server = {.listen = {*Address::Parse(kDefaultAddress)}};
};

// Reads the command line, and the environment for what that leaves out. Returns an exit status if
// the program should end: 0 after help, 2 after a usage error.
std::optional<int> ReadFlags(int argc, char** argv, Flags& flags);

}  // namespace gpuferry::server
