#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"

#include "server/rpc/admission.h"
#include "server/rpc/call_info.h"
#include "server/rpc/message_stream.h"

namespace gpuferry::server {

// An RPC. It has one of the two handlers.
struct Method {
  std::string path;  // "/package.Service/Method"
  Admission::Kind kind;
  absl::StatusOr<absl::Cord> (*unary)(const CallInfo&, const absl::Cord& request) = nullptr;
  absl::Status (*stream)(const CallInfo&, MessageStream&) = nullptr;
};

// Every method of gpuferry.v1.GpuFerry.
std::span<const Method> MethodTable();

}  // namespace gpuferry::server
