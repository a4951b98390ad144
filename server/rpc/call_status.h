#pragma once

#include <chrono>
#include <string_view>

#include "absl/status/status.h"
#include "grpcpp/server_context.h"

#include "server/engine/interrupt.h"

namespace gpuferry::server {

// Empty if the call has none of that name.
inline std::string_view Header(const grpc::ServerContextBase& context, const char* name) {
  const auto found = context.client_metadata().find(name);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

// Why a call has ended, given that gRPC reports it as cancelled.
inline absl::Status WhyCancelled(const grpc::ServerContextBase& context) {
  return std::chrono::system_clock::now() >= context.deadline()
             ? absl::DeadlineExceededError("the deadline passed")
             : absl::CancelledError("the call was cancelled");
}

// For a unary call.
inline Interrupt InterruptOf(const grpc::ServerContext& context) {
  return [&context] { return context.IsCancelled() ? WhyCancelled(context) : absl::OkStatus(); };
}

}  // namespace gpuferry::server
