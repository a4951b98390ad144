#pragma once

#include "absl/status/status.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/engine/engine.h"
#include "server/rpc/grpc/grpc_stream.h"

namespace gpuferry::server {

absl::Status ServeCheckExpression(const v1::CheckExpressionRequest& request,
                                  v1::CheckExpressionResponse& response);

absl::Status ServeEvaluate(const Caller& caller, const v1::EvaluateRequest& request,
                           v1::EvaluateResponse& response);

absl::Status ServeStreamEvaluate(const Caller& caller, StreamCall& call);

}  // namespace gpuferry::server
