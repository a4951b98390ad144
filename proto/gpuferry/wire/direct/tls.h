#pragma once

// TLS for direct connections. It goes by the same rules as gRPC's.

#include <openssl/types.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace gpuferry {

using TlsContext = std::shared_ptr<SSL_CTX>;

// Each is in PEM form, or empty. With a `ca`, any certificate that the peer shows must verify.
absl::StatusOr<TlsContext> MakeTlsContext(const std::string& chain, const std::string& key,
                                          const std::string& ca);

// Whether a daemon's certificate is for `name`, which is a host name or an IP address.
bool IsCertificateFor(X509* certificate, const std::string& name);
// A client's first URI, common name or DNS name; empty if it has none of them.
std::string NameIn(const X509* certificate);

// Why OpenSSL last failed on this thread, which it then forgets.
absl::Status TakeTlsError();

}  // namespace gpuferry
