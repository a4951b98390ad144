#pragma once

#include "absl/status/status.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/engine/engine.h"
#include "server/rpc/grpc/grpc_stream.h"

namespace gpuferry::server {

absl::Status ServeFma(const Caller& caller, const v1::FusedMultiplyAddRequest& request,
                      v1::FusedMultiplyAddResponse& response);

absl::Status ServeStreamFma(const Caller& caller, StreamCall& call);

}  // namespace gpuferry::server
