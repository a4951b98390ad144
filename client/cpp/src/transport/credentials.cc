#include "client/cpp/src/transport/credentials.h"

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"

#include "gpuferry/base/credential_file.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry {
namespace {

std::string Variable(const std::string& name) {
  const char* value = std::getenv(("GPUFERRY_CLIENT_" + name).c_str());
  return value == nullptr ? "" : value;
}

absl::StatusOr<std::string> ReadPem(const std::string& path, const char* what) {
  if (path.empty()) return std::string();
  GF_ASSIGN_OR_RETURN(std::string pem, ReadCredentialFile(path));
  if (!absl::StrContains(pem, std::string(what) + "-----") ||
      absl::StrContains(pem, "BEGIN ENCRYPTED") || absl::StrContains(pem, ",ENCRYPTED")) {
    return absl::InvalidArgumentError(Quote(path, 200) + " holds no unencrypted " +
                                      absl::AsciiStrToLower(what) + " in PEM form");
  }
  return pem;
}

absl::StatusOr<std::string> ReadAuthorization(const ClientSecurity& settings) {
  std::string token = settings.token;
  if (!settings.token_file.empty()) {
    GF_ASSIGN_OR_RETURN(token, ReadCredentialFile(settings.token_file));
  } else if (token.empty()) {
    return token;
  }
  absl::StripAsciiWhitespace(&token);
  GF_RETURN_IF_ERROR(Annotate(CheckToken(token),
                              settings.token_file.empty()
                                  ? "bad token"
                                  : Quote(settings.token_file, 200) + " must hold a token alone"));
  return kBearerPrefix + token;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Credentials>> Credentials::Load(ClientSecurity given,
                                                               bool with_token) {
  for (const auto& [value, name] :
       {std::pair(&given.tls_ca, "TLS_CA"), std::pair(&given.tls_cert, "TLS_CERT"),
        std::pair(&given.tls_key, "TLS_KEY"),
        std::pair(&given.tls_server_name, "TLS_SERVER_NAME")}) {
    if (value->empty()) *value = Variable(name);
  }
  if (!with_token) {
    given.token = given.token_file = "";
  } else if (given.token.empty() && given.token_file.empty()) {
    given.token = Variable("TOKEN");
    given.token_file = Variable("TOKEN_FILE");
  }
  if (const std::string text = Variable("INSECURE");
      !given.insecure && !text.empty() && !absl::SimpleAtob(text, &given.insecure)) {
    return absl::InvalidArgumentError("GPUFERRY_CLIENT_INSECURE is 1 or 0, not " + Quote(text));
  }

  if (!given.token.empty() && !given.token_file.empty()) {
    return absl::InvalidArgumentError("give a token or a token file, not both");
  }
  if (given.tls_cert.empty() != given.tls_key.empty()) {
    return absl::InvalidArgumentError(
        "a client certificate and its key go together; to trust the daemon's certificate, give it "
        "as the CA file");
  }
  if (given.tls_ca.empty() && !(given.tls_cert.empty() && given.tls_server_name.empty())) {
    return absl::InvalidArgumentError(
        "TLS needs the daemon's CA: give --tls-ca or GPUFERRY_CLIENT_TLS_CA");
  }
  auto credentials = std::make_shared<Credentials>(std::move(given));
  GF_RETURN_IF_ERROR(credentials->Read());
  return credentials;
}

std::shared_ptr<const Credentials::Snapshot> Credentials::Current() {
  const std::lock_guard lock(mutex_);
  // A file may be in the middle of being replaced. If the old content is void, the daemon says so.
  if (age_.elapsed() > absl::Seconds(1)) Read().IgnoreError();
  return current_;
}

absl::Status Credentials::CheckFitFor(const Address& address) const {
  if (address.needs_tls && !tls()) {
    return absl::InvalidArgumentError(address.ToString() +
                                      " asks for TLS, which needs the daemon's CA: "
                                      "give --tls-ca or GPUFERRY_CLIENT_TLS_CA");
  }
  const bool has_token = !settings_.token.empty() || !settings_.token_file.empty();
  if (!has_token || tls() || address.IsLocal() || settings_.insecure) return absl::OkStatus();
  return absl::InvalidArgumentError("the token would cross the network to " + address.ToString() +
                                    " unencrypted; give --tls-ca or GPUFERRY_CLIENT_TLS_CA, or "
                                    "--insecure or GPUFERRY_CLIENT_INSECURE=1");
}

absl::Status Credentials::Read() {
  age_ = Stopwatch();
  Snapshot next;
  GF_ASSIGN_OR_RETURN(next.authorization, ReadAuthorization(settings_));
  GF_ASSIGN_OR_RETURN(next.ca, ReadPem(settings_.tls_ca, "CERTIFICATE"));
  GF_ASSIGN_OR_RETURN(next.certificate, ReadPem(settings_.tls_cert, "CERTIFICATE"));
  GF_ASSIGN_OR_RETURN(next.key, ReadPem(settings_.tls_key, "PRIVATE KEY"));
  if (!current_ || *current_ != next) current_ = std::make_shared<const Snapshot>(std::move(next));
  return absl::OkStatus();
}

}  // namespace gpuferry
