#pragma once

// Takes whole arrays to a program and brings its results back, in one call or in a session.

#include "client/cpp/src/ops/bound_expression.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/program.h"

namespace gpuferry {

// Fails for a daemon that runs no programs. `why` is the refusal that called for one, if any.
absl::Status CheckRunsPrograms(DaemonConnection& daemon, const CallOptions& options,
                               const absl::Status& why = {});

// Puts small arrays in `named` itself, and uploads the others to the buffers that it returns.
absl::StatusOr<std::vector<Buffer>> Stage(DaemonConnection& daemon, CallContext& context,
                                          std::span<const Operand> arrays,
                                          google::protobuf::Map<std::string, v1::Operand>& named);

// A result as the daemon gave it: in a new buffer, or else in `raw`.
struct Returned {
  // For results that will be read.
  static v1::ResultForm FormFor(const DaemonConnection& daemon);
  // Owns the response's buffers, and gives its plan to `options`.
  template <typename Response>
  static absl::StatusOr<Results<Returned>> From(DaemonConnection& daemon, Response& response,
                                                const CallOptions& options);
  absl::Status Read(DaemonConnection& daemon, CallContext& context, std::span<std::byte> out) const;

  ArraySpec spec;
  std::string raw;
  Buffer buffer;
};

absl::StatusOr<Results<OwnedArray>> ToHost(DaemonConnection& daemon, CallContext& context,
                                           const Results<Returned>& results);
Results<Buffer> ToBuffers(Results<Returned> results);

}  // namespace gpuferry
