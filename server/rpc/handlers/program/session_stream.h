#pragma once

#include "absl/status/status.h"

#include "server/rpc/call_info.h"
#include "server/rpc/message_stream.h"

namespace gpuferry::server {

absl::Status ServeRunSession(const CallInfo& call, MessageStream& stream);

}  // namespace gpuferry::server
