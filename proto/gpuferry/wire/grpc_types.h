#pragma once

// Conversions at the edge of the gRPC carriers. Neither copies a message's large pieces.

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/status.h"

namespace gpuferry {

grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

grpc::ByteBuffer ToGrpc(const absl::Cord& message);
absl::StatusOr<absl::Cord> FromGrpc(const grpc::ByteBuffer& message);

}  // namespace gpuferry
