#pragma once

#include "absl/status/status.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/engine/exec/job.h"
#include "server/rpc/call_info.h"

namespace gpuferry::server {

// Evaluate on whole arrays, as a session of one message.
absl::Status EvaluateProgram(const CallInfo& call, Job& job, const v1::EvaluateRequest& request,
                             v1::ResultForm form, v1::EvaluateResponse& response);

}  // namespace gpuferry::server
