#pragma once

#include "absl/status/status.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/rpc/call_info.h"

namespace gpuferry::server {

v1::PcieLink LinkToProto(const PcieLink& link);

absl::Status ServeGetServerInfo(const CallInfo& call, const v1::GetServerInfoRequest& request,
                                v1::GetServerInfoResponse& response);

}  // namespace gpuferry::server
