#include "server/expr/graph/program_error.h"

#include <cstring>

#include "absl/strings/cord.h"

namespace gpuferry::server {
namespace {

constexpr char kKind[] = "gpuferry-error-kind";
constexpr char kPosition[] = "gpuferry-position";

template <typename T>
absl::Status Attach(absl::Status status, const char* name, const T& value) {
  status.SetPayload(name,
                    absl::Cord(std::string_view(reinterpret_cast<const char*>(&value), sizeof(T))));
  return status;
}

template <typename T>
T Attached(const absl::Status& status, const char* name) {
  T value{};
  if (std::optional<absl::Cord> bytes = status.GetPayload(name))
    std::memcpy(&value, std::string(*bytes).data(), sizeof(T));
  return value;
}

}  // namespace

absl::Status MakeError(ErrorKind kind, const std::string& message) {
  return Attach(absl::InvalidArgumentError(message), kKind, kind);
}

ErrorKind KindOf(const absl::Status& status) { return Attached<ErrorKind>(status, kKind); }

absl::Status At(const Position& position, absl::Status status) {
  return status.GetPayload(kPosition) ? status : Attach(std::move(status), kPosition, position);
}

Position PositionOf(const absl::Status& status) { return Attached<Position>(status, kPosition); }

}  // namespace gpuferry::server
