#pragma once

#include "absl/status/status.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/engine/engine.h"
#include "server/rpc/grpc/grpc_stream.h"

namespace gpuferry::server {

absl::Status ServeUpload(const Caller& caller, StreamCall& call);
absl::Status ServeDownload(const Caller& caller, StreamCall& call);

absl::Status ServeCopy(const Caller& caller, const v1::CopyRequest& request,
                       v1::CopyResponse& response);

}  // namespace gpuferry::server
