#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/security/tls_certificate_provider.h"

#include "server/rpc/auth/tokens.h"
#include "server/rpc/call_metadata.h"

namespace gpuferry::server {

// The daemon's certificate, and whom it lets in. Follows its files as they change. Thread-safe.
class Security {
 public:
  // Paths; each may be empty.
  struct Options {
    std::string tls_cert;
    std::string tls_key;
    std::string tls_client_ca;
    std::string token_file;

    bool encrypts() const { return !tls_cert.empty(); }
    bool authenticates() const { return !tls_client_ca.empty() || !token_file.empty(); }
  };

  static absl::StatusOr<std::unique_ptr<Security>> Load(const Options& options);

  const std::shared_ptr<grpc::ServerCredentials>& credentials() const { return credentials_; }

  // The caller's name, which is empty only if the daemon authenticates nobody.
  absl::StatusOr<std::string> Identify(const CallMetadata& call) const;

  // Rereads the files now, as it does every second anyway.
  void Reload();

  // Nothing without TLS.
  std::optional<absl::Time> certificate_expiry() const;
  // True while a file has changed to something unusable, so that its old content is in force.
  bool stale() const { return stale_; }

 private:
  struct Pems {
    bool operator==(const Pems&) const = default;

    std::string chain;
    std::string key;
    std::string client_ca;
  };

  explicit Security(Options options) : options_(std::move(options)) {}

  // Each changes nothing if it fails.
  absl::Status ReloadCertificates();
  absl::Status ReloadTokens();

  const Options options_;
  const std::shared_ptr<grpc::experimental::InMemoryCertificateProvider> provider_ =
      std::make_shared<grpc::experimental::InMemoryCertificateProvider>();
  std::shared_ptr<grpc::ServerCredentials> credentials_ = grpc::InsecureServerCredentials();
  std::atomic<std::shared_ptr<const Tokens>> tokens_;
  std::atomic<int64_t> expiry_seconds_ = 0;
  std::atomic<bool> stale_ = false;

  absl::Mutex reloading_;  // guards the next three
  std::array<absl::Status, 2> complaints_;
  // What is in force.
  std::optional<Pems> pems_;
  std::optional<std::string> token_text_;
  std::jthread reloader_;
};

}  // namespace gpuferry::server
