#include "server/rpc/auth/certificates.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <ctime>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace gpuferry::server {
namespace {

template <typename T>
std::unique_ptr<T, void (*)(T*)> Own(T* object, void (*release)(T*)) {
  return {object, release};
}

auto Reader(const std::string& pem) {
  return Own(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_vfree);
}

// Otherwise OpenSSL asks on the terminal.
int NoPassword(char*, int, int, void*) { return -1; }

auto NextCertificate(BIO* reader) {
  return Own(PEM_read_bio_X509(reader, nullptr, NoPassword, nullptr), X509_free);
}

}  // namespace

absl::StatusOr<absl::Time> CheckCertificates(const std::string& pem) {
  const absl::Cleanup forget_errors = ERR_clear_error;
  const auto reader = Reader(pem);
  absl::Time expiry = absl::InfiniteFuture();
  while (const auto certificate = NextCertificate(reader.get())) {
    std::tm end{};
    ASN1_TIME_to_tm(X509_get0_notAfter(certificate.get()), &end);
    expiry = std::min(expiry, absl::FromTM(end, absl::UTCTimeZone()));
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE && !pem.empty()) {
    return absl::InvalidArgumentError("a certificate in it is damaged or cut short");
  }
  if (expiry == absl::InfiniteFuture()) {
    return absl::InvalidArgumentError("it holds no certificate in PEM form");
  }
  return expiry;
}

absl::Status CheckKey(const std::string& key, const std::string& chain) {
  const absl::Cleanup forget_errors = ERR_clear_error;
  const auto secret =
      Own(PEM_read_bio_PrivateKey(Reader(key).get(), nullptr, NoPassword, nullptr), EVP_PKEY_free);
  if (!secret) {
    return absl::InvalidArgumentError(
        "it holds no private key in PEM form, or one with a passphrase");
  }
  const auto certificate = NextCertificate(Reader(chain).get());
  if (!certificate || X509_check_private_key(certificate.get(), secret.get()) != 1) {
    return absl::InvalidArgumentError("it is not the key of the first certificate in --tls-cert");
  }
  const auto trial = Own(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  if (!trial || SSL_CTX_use_certificate(trial.get(), certificate.get()) != 1) {
    const char* why = ERR_reason_error_string(ERR_peek_last_error());
    return absl::InvalidArgumentError(
        absl::StrCat("TLS cannot use it: ", absl::NullSafeStringView(why)));
  }
  return absl::OkStatus();
}

std::optional<std::string> UnportableKey(const std::string& chain) {
  const auto certificate = NextCertificate(Reader(chain).get());
  const EVP_PKEY* key = X509_get0_pubkey(certificate.get());
  const int type = EVP_PKEY_get_base_id(key);
  if (type == EVP_PKEY_RSA) return std::nullopt;
  if (type != EVP_PKEY_EC)
    return type == EVP_PKEY_ED25519 ? "Ed25519" : EVP_PKEY_get0_type_name(key);
  char name[80] = "on an unnamed curve";
  EVP_PKEY_get_group_name(key, name, sizeof(name), nullptr);
  const int curve = OBJ_sn2nid(name);
  if (curve == NID_X9_62_prime256v1 || curve == NID_secp384r1) return std::nullopt;
  return curve == NID_secp521r1 ? "P-521" : name;
}

}  // namespace gpuferry::server
