#pragma once

#include "absl/status/status.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/rpc/call_info.h"

namespace gpuferry::server {

absl::Status ServeCreateBuffer(const CallInfo& call, const v1::CreateBufferRequest& request,
                               v1::CreateBufferResponse& response);
absl::Status ServeGetBuffer(const CallInfo& call, const v1::GetBufferRequest& request,
                            v1::GetBufferResponse& response);
absl::Status ServeListBuffers(const CallInfo& call, const v1::ListBuffersRequest& request,
                              v1::ListBuffersResponse& response);
absl::Status ServeRenewBuffers(const CallInfo& call, const v1::RenewBuffersRequest& request,
                               v1::RenewBuffersResponse& response);
absl::Status ServeFreeBuffer(const CallInfo& call, const v1::FreeBufferRequest& request,
                             v1::FreeBufferResponse& response);
absl::Status ServeOpenLocalSession(const CallInfo& call, const v1::OpenLocalSessionRequest& request,
                                   v1::OpenLocalSessionResponse& response);

}  // namespace gpuferry::server
