#include "gpuferry/wire/grpc_types.h"

#include <string>
#include <vector>

namespace gpuferry {
namespace {

// A shorter piece is cheaper to copy than to share.
constexpr size_t kMinSharedBytes = 512;

}  // namespace

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

grpc::ByteBuffer ToGrpc(const absl::Cord& message) {
  std::vector<grpc::Slice> slices;
  for (const absl::string_view piece : message.Chunks()) {
    if (piece.size() < kMinSharedBytes) {
      slices.emplace_back(piece.data(), piece.size());
    } else {
      slices.emplace_back(
          const_cast<char*>(piece.data()), piece.size(),
          [](void* owner) { delete static_cast<absl::Cord*>(owner); }, new absl::Cord(message));
    }
  }
  return {slices.data(), slices.size()};
}

absl::StatusOr<absl::Cord> FromGrpc(const grpc::ByteBuffer& message) {
  std::vector<grpc::Slice> slices;
  if (!message.Dump(&slices).ok()) return absl::InvalidArgumentError("a message cannot be read");
  absl::Cord cord;
  for (const grpc::Slice& slice : slices) {
    const absl::string_view piece(reinterpret_cast<const char*>(slice.begin()), slice.size());
    if (piece.size() < kMinSharedBytes) {
      cord.Append(piece);
    } else {
      cord.Append(absl::MakeCordFromExternal(piece, [slice] {}));
    }
  }
  return cord;
}

}  // namespace gpuferry
