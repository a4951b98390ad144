#pragma once

#include "absl/status/status.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/engine/engine.h"
#include "server/engine/interrupt.h"
#include "server/rpc/stream_call.h"

namespace gpuferry::server {

v1::PcieLink LinkToProto(const PcieLink& link);

absl::Status ServeMeasureTransfers(Engine& engine, StreamCall& call);
absl::Status ServeMeasureNetwork(Engine& engine, StreamCall& call);
absl::Status ServeMeasureOverlap(Engine& engine, const Interrupt& interrupt,
                                 const v1::MeasureOverlapRequest& request,
                                 v1::MeasureOverlapResponse& response);

}  // namespace gpuferry::server
