#pragma once

// What the daemon and its clients share in reading tokens, keys and certificates. No error here
// quotes a file's content.

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace gpuferry {

inline constexpr char kAuthorizationHeader[] = "authorization";
inline constexpr char kBearerPrefix[] = "Bearer ";

// Reads a regular file of up to 1 MiB, less any byte order mark.
absl::StatusOr<std::string> ReadCredentialFile(const std::string& path);

absl::Status CheckToken(std::string_view token);

}  // namespace gpuferry
