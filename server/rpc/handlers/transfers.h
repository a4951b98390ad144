#pragma once

#include "absl/status/status.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/rpc/call_info.h"
#include "server/rpc/message_stream.h"

namespace gpuferry::server {

absl::Status ServeUpload(const CallInfo& call, MessageStream& stream);
absl::Status ServeDownload(const CallInfo& call, MessageStream& stream);

absl::Status ServeCopy(const CallInfo& call, const v1::CopyRequest& request,
                       v1::CopyResponse& response);

}  // namespace gpuferry::server
