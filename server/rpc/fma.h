#pragma once

#include "absl/status/status.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/engine/engine.h"
#include "server/engine/interrupt.h"
#include "server/rpc/stream_call.h"

namespace gpuferry::server {

absl::Status ServeFma(Engine& engine, const Interrupt& interrupt,
                      const v1::FusedMultiplyAddRequest& request,
                      v1::FusedMultiplyAddResponse& response);

absl::Status ServeStreamFma(Engine& engine, StreamCall& call);

}  // namespace gpuferry::server
