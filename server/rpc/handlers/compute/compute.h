#pragma once

#include "absl/status/status.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/rpc/call_info.h"
#include "server/rpc/message_stream.h"

namespace gpuferry::server {

absl::Status ServeFma(const CallInfo& call, const v1::FusedMultiplyAddRequest& request,
                      v1::FusedMultiplyAddResponse& response);
absl::Status ServeEvaluate(const CallInfo& call, const v1::EvaluateRequest& request,
                           v1::EvaluateResponse& response);
absl::Status ServeCheckExpression(const CallInfo& call, const v1::CheckExpressionRequest& request,
                                  v1::CheckExpressionResponse& response);

absl::Status ServeStreamFma(const CallInfo& call, MessageStream& stream);
absl::Status ServeStreamEvaluate(const CallInfo& call, MessageStream& stream);

}  // namespace gpuferry::server
