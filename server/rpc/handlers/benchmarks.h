#pragma once

#include "absl/status/status.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/rpc/call_info.h"
#include "server/rpc/message_stream.h"

namespace gpuferry::server {

absl::Status ServeMeasureTransfers(const CallInfo& call, MessageStream& stream);
absl::Status ServeMeasureNetwork(const CallInfo& call, MessageStream& stream);
absl::Status ServeMeasureOverlap(const CallInfo& call, const v1::MeasureOverlapRequest& request,
                                 v1::MeasureOverlapResponse& response);

}  // namespace gpuferry::server
