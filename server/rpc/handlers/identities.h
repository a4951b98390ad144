#pragma once

#include "absl/status/status.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/rpc/call_info.h"

namespace gpuferry::server {

v1::Identity DescribeIdentity(const Account& account, const Admission& admission);

absl::Status ServeListIdentities(const CallInfo& call, const v1::ListIdentitiesRequest& request,
                                 v1::ListIdentitiesResponse& response);
absl::Status ServeEvictIdentity(const CallInfo& call, const v1::EvictIdentityRequest& request,
                                v1::EvictIdentityResponse& response);

}  // namespace gpuferry::server
