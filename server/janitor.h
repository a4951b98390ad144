#pragma once

#include <stop_token>

#include "server/engine/engine.h"

namespace gpuferry::server {

// Every second, drops expired sessions and idle accounts; and if the process was idle, gives freed
// memory back to the system. malloc is tuned to keep it, which is right only while transfers go on.
void TidyUntilStopped(const std::stop_token& stop, Engine& engine);

}  // namespace gpuferry::server
