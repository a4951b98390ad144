#pragma once

#include "absl/status/status.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/engine/engine.h"
#include "server/engine/interrupt.h"
#include "server/rpc/stream_call.h"

namespace gpuferry::server {

absl::Status ServeCheckExpression(const v1::CheckExpressionRequest& request,
                                  v1::CheckExpressionResponse& response);

absl::Status ServeEvaluate(Engine& engine, const Interrupt& interrupt,
                           const v1::EvaluateRequest& request, v1::EvaluateResponse& response);

absl::Status ServeStreamEvaluate(Engine& engine, StreamCall& call);

}  // namespace gpuferry::server
