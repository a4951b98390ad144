#pragma once

#include "absl/status/status.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/engine/engine.h"
#include "server/rpc/stream_call.h"

namespace gpuferry::server {

absl::Status ServeUpload(Engine& engine, StreamCall& call);
absl::Status ServeDownload(Engine& engine, StreamCall& call);

absl::Status ServeCopy(Engine& engine, const Interrupt& interrupt, const v1::CopyRequest& request,
                       v1::CopyResponse& response);

}  // namespace gpuferry::server
