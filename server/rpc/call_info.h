#pragma once

#include <string>

#include "absl/time/time.h"

#include "server/engine/engine.h"
#include "server/rpc/call_metadata.h"

namespace gpuferry::server {

class Admission;
class CallLog;
class ShmSessions;

// The parts of the daemon that all calls share. They outlive every call.
struct Facilities {
  struct Options {
    absl::Duration stall_timeout = absl::Seconds(60);
    std::string fallback_reason;
    bool accepts_direct = true;
  };

  Engine& engine;
  Admission& admission;
  CallLog& log;
  ShmSessions& shm;
  Options options;
};

// All that a handler knows of its call, whichever carrier brought it.
struct CallInfo : Caller {
  CallMetadata& metadata;
  const Facilities& daemon;
};

}  // namespace gpuferry::server
