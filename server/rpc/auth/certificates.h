#pragma once

// Checks PEM files before gRPC gets them. It would take a bad one, and then fail each handshake.

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace gpuferry::server {

// Returns when the first of the certificates expires.
absl::StatusOr<absl::Time> CheckCertificates(const std::string& pem);

// `key` must be that of the first certificate in `chain`.
absl::Status CheckKey(const std::string& key, const std::string& chain);

// The kind of the first certificate's key, such as "P-521", if grpcio's BoringSSL offers no
// signature for it. `chain` must have passed CheckKey.
std::optional<std::string> UnportableKey(const std::string& chain);

}  // namespace gpuferry::server
