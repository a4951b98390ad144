#include "server/rpc/auth/security.h"

#include <algorithm>

#include "absl/log/log.h"
#include "absl/memory/memory.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "grpc/grpc_security_constants.h"

#include "gpuferry/base/credential_file.h"
#include "gpuferry/base/sleep.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "server/rpc/auth/certificates.h"
#include "server/rpc/auth/limits_file.h"

namespace gpuferry::server {
namespace {

namespace tls = grpc::experimental;

constexpr std::chrono::seconds kReloadPeriod(1);

absl::Status About(const char* flag, const std::string& path, const absl::Status& status) {
  return Annotate(status, flag + (" " + Quote(path, 200)));
}

absl::StatusOr<std::string> Read(const char* flag, const std::string& path) {
  absl::StatusOr<std::string> text = path.empty() ? std::string() : ReadCredentialFile(path);
  return text.ok() ? text : Annotate(text.status(), flag);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Security>> Security::Load(const Options& options,
                                                         Accounts& accounts) {
  auto security = absl::WrapUnique(new Security(options, accounts));
  GF_RETURN_IF_ERROR(security->ReloadTokens());
  if (const auto tokens = security->tokens_.load(); tokens && tokens->size() == 0) {
    return About("--token-file", options.token_file,
                 absl::InvalidArgumentError("it has no line of the form NAME TOKEN"));
  }
  for (const std::string& name : options.admins) security->WarnIfStranger("--admin", name);
  GF_RETURN_IF_ERROR(security->ReloadLimits());
  GF_RETURN_IF_ERROR(security->ReloadCertificates());
  if (options.encrypts()) {
    GF_ASSIGN_OR_RETURN(auto settings,
                        tls::TlsServerCredentialsOptions::Create(security->provider_));
    if (!options.tls_client_ca.empty()) {
      settings.set_root_certificate_provider(security->provider_);
      // Identify insists on it instead of the handshake, so that health needs none.
      settings.set_cert_request_type(GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
    }
    security->credentials_ = tls::TlsServerCredentials(settings);
  }
  if (options.encrypts() || options.authenticates()) {
    security->reloader_ = std::jthread([self = security.get()](const std::stop_token& stop) {
      while (SleepUnlessStopped(stop, kReloadPeriod)) self->Reload();
    });
  }
  return security;
}

absl::StatusOr<std::string> Security::Identify(const CallMetadata& call) const {
  if (!options_.tls_client_ca.empty()) {
    const std::optional<std::string> name = call.CertificateName();
    if (!name) return absl::UnauthenticatedError("this daemon needs a client certificate");
    if (options_.token_file.empty()) {
      if (!name->empty()) return *name;
      return absl::UnauthenticatedError(
          "the client certificate has no URI, common name or DNS name");
    }
  }
  if (options_.token_file.empty()) return "";

  std::string_view token = call.Header(kAuthorizationHeader);
  if (!absl::StartsWithIgnoreCase(token, kBearerPrefix)) {
    return absl::UnauthenticatedError(
        "this daemon needs a token, sent as \"authorization: Bearer TOKEN\"");
  }
  token.remove_prefix(std::string_view(kBearerPrefix).size());
  const std::shared_ptr<const Tokens> tokens = tokens_.load();
  const std::string* name = tokens->NameOf(absl::StripAsciiWhitespace(token));
  if (name == nullptr) return absl::UnauthenticatedError("this daemon does not know the token");
  return *name;
}

bool Security::HasToken(const std::string& name) const {
  const std::shared_ptr<const Tokens> tokens = tokens_.load();
  return tokens && tokens->HasName(name);
}

bool Security::IsAdmin(const std::string& name) const {
  return std::ranges::count(options_.admins, name) > 0;
}

std::optional<absl::Time> Security::certificate_expiry() const {
  if (!options_.encrypts()) return std::nullopt;
  return absl::FromUnixSeconds(expiry_seconds_);
}

absl::Status Security::ReloadCertificates() {
  if (!options_.encrypts()) return absl::OkStatus();
  Pems pems;
  GF_ASSIGN_OR_RETURN(pems.chain, Read("--tls-cert", options_.tls_cert));
  GF_ASSIGN_OR_RETURN(pems.key, Read("--tls-key", options_.tls_key));
  GF_ASSIGN_OR_RETURN(pems.client_ca, Read("--tls-client-ca", options_.tls_client_ca));
  if (pems == pems_) return absl::OkStatus();

  const absl::StatusOr<absl::Time> expiry = CheckCertificates(pems.chain);
  GF_RETURN_IF_ERROR(About("--tls-cert", options_.tls_cert, expiry.status()));
  GF_RETURN_IF_ERROR(About("--tls-key", options_.tls_key, CheckKey(pems.key, pems.chain)));
  const std::string until = absl::FormatTime("%FT%TZ", *expiry, absl::UTCTimeZone());
  if (*expiry < absl::Now()) {
    return About("--tls-cert", options_.tls_cert,
                 absl::InvalidArgumentError("it expired at " + until));
  }
  if (!options_.tls_client_ca.empty()) {
    GF_RETURN_IF_ERROR(About("--tls-client-ca", options_.tls_client_ca,
                             CheckCertificates(pems.client_ca).status()));
  }
  const absl::StatusOr<TlsContext> context = MakeTlsContext(pems.chain, pems.key, pems.client_ca);
  GF_RETURN_IF_ERROR(About("--tls-cert", options_.tls_cert, context.status()));
  if (!pems.client_ca.empty()) GF_RETURN_IF_ERROR(provider_->UpdateRoot(pems.client_ca));
  GF_RETURN_IF_ERROR(provider_->UpdateIdentityKeyCertPair(
      std::vector<tls::IdentityKeyOrSignerCertPair>{{pems.key, pems.chain}}));
  tls_context_ = *context;
  expiry_seconds_ = absl::ToUnixSeconds(*expiry);
  if (const std::optional<std::string> kind = UnportableKey(pems.chain)) {
    LOG(WARNING) << "the TLS key is " << *kind
                 << ", which grpcio cannot verify, so Python clients will fail to connect; use "
                    "RSA, P-256 or P-384";
  }
  pems_ = std::move(pems);
  LOG(INFO) << "loaded a TLS certificate that is valid until " << until;
  return absl::OkStatus();
}

absl::Status Security::ReloadTokens() {
  if (options_.token_file.empty()) return absl::OkStatus();
  GF_ASSIGN_OR_RETURN(std::string text, Read("--token-file", options_.token_file));
  if (text == token_text_) {
    if (std::exchange(tokens_changed_, false)) ++token_generation_;
    return absl::OkStatus();
  }
  const absl::StatusOr<Tokens> tokens = Tokens::Parse(text);
  GF_RETURN_IF_ERROR(About("--token-file", options_.token_file, tokens.status()));
  tokens_ = std::make_shared<const Tokens>(*tokens);
  tokens_changed_ = true;
  token_text_ = std::move(text);
  LOG(INFO) << "loaded tokens: " << tokens->size();
  return absl::OkStatus();
}

absl::Status Security::ReloadLimits() {
  if (options_.limits_file.empty()) return absl::OkStatus();
  GF_ASSIGN_OR_RETURN(std::string text, Read("--limits-file", options_.limits_file));
  if (text == limits_text_) return absl::OkStatus();
  const absl::StatusOr<QuotasByName> quotas = ParseLimits(text, accounts_.usual_quota());
  GF_RETURN_IF_ERROR(About("--limits-file", options_.limits_file, quotas.status()));
  for (const auto& [name, quota] : *quotas) WarnIfStranger("--limits-file", name);
  accounts_.SetQuotas(*quotas);
  limits_text_ = std::move(text);
  LOG(INFO) << "loaded limits for identities: " << quotas->size();
  return absl::OkStatus();
}

void Security::WarnIfStranger(const char* flag, const std::string& name) const {
  LOG_IF(WARNING, !options_.token_file.empty() && !HasToken(name))
      << flag << " names " << Quote(name) << ", which has no token";
}

void Security::Reload() {
  const absl::MutexLock lock(reloading_);
  const std::array now = {ReloadTokens(), ReloadLimits(), ReloadCertificates()};
  stale_ = !std::ranges::all_of(now, &absl::Status::ok);
  for (size_t i = 0; i < now.size(); ++i) {
    LOG_IF(WARNING, !now[i].ok() && now[i] != complaints_[i])
        << "keeping the old " << std::array{"credentials", "limits", "credentials"}[i] << ": "
        << now[i].message();
  }
  complaints_ = now;
}

}  // namespace gpuferry::server
