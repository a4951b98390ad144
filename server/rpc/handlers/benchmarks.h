#pragma once

#include "absl/status/status.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/engine/engine.h"
#include "server/rpc/grpc/grpc_stream.h"

namespace gpuferry::server {

v1::PcieLink LinkToProto(const PcieLink& link);

absl::Status ServeMeasureTransfers(const Caller& caller, StreamCall& call);
absl::Status ServeMeasureNetwork(const Caller& caller, StreamCall& call);
absl::Status ServeMeasureOverlap(const Caller& caller, const v1::MeasureOverlapRequest& request,
                                 v1::MeasureOverlapResponse& response);

}  // namespace gpuferry::server
