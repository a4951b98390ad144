#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/security/tls_certificate_provider.h"

#include "gpuferry/wire/direct/tls.h"
#include "server/engine/quota/accounts.h"
#include "server/rpc/auth/tokens.h"
#include "server/rpc/call_metadata.h"

namespace gpuferry::server {

// The daemon's certificate, whom it lets in, and what they may do. Follows its files as they
// change. Thread-safe.
class Security {
 public:
  struct Options {
    // Paths; each may be empty.
    std::string tls_cert;
    std::string tls_key;
    std::string tls_client_ca;
    std::string token_file;
    std::string limits_file;

    std::vector<std::string> admins;

    bool encrypts() const { return !tls_cert.empty(); }
    bool authenticates() const { return !tls_client_ca.empty() || !token_file.empty(); }
  };

  // It keeps the quotas of `accounts` up to date, which must outlive it.
  static absl::StatusOr<std::unique_ptr<Security>> Load(const Options& options, Accounts& accounts);

  const std::shared_ptr<grpc::ServerCredentials>& credentials() const { return credentials_; }
  // The same for a new direct connection. Null without TLS.
  TlsContext tls_context() const { return tls_context_.load(); }

  // The caller's name, which is empty only if the daemon authenticates nobody.
  absl::StatusOr<std::string> Identify(const CallMetadata& call) const;

  // Grows once changed tokens have stood for one reload, so that a file that is being rewritten
  // does not end the open calls.
  uint64_t token_generation() const { return token_generation_; }
  bool HasToken(const std::string& name) const;
  bool IsAdmin(const std::string& name) const;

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

  Security(Options options, Accounts& accounts)
      : options_(std::move(options)), accounts_(accounts) {}

  // Each changes nothing if it fails.
  absl::Status ReloadCertificates();
  absl::Status ReloadTokens();
  absl::Status ReloadLimits();
  void WarnIfStranger(const char* flag, const std::string& name) const;

  const Options options_;
  Accounts& accounts_;
  const std::shared_ptr<grpc::experimental::InMemoryCertificateProvider> provider_ =
      std::make_shared<grpc::experimental::InMemoryCertificateProvider>();
  std::shared_ptr<grpc::ServerCredentials> credentials_ = grpc::InsecureServerCredentials();
  std::atomic<TlsContext> tls_context_;
  std::atomic<std::shared_ptr<const Tokens>> tokens_;
  std::atomic<uint64_t> token_generation_ = 0;
  std::atomic<int64_t> expiry_seconds_ = 0;
  std::atomic<bool> stale_ = false;

  absl::Mutex reloading_;  // guards the next five
  bool tokens_changed_ = false;
  std::array<absl::Status, 3> complaints_;
  // What is in force.
  std::optional<Pems> pems_;
  std::optional<std::string> token_text_;
  std::optional<std::string> limits_text_;
  std::jthread reloader_;
};

}  // namespace gpuferry::server
