#include "gpuferry/wire/direct/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <vector>

#include "absl/strings/str_cat.h"

namespace gpuferry {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

Owned<BIO> Reader(const std::string& pem) {
  return {BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_vfree};
}

// Otherwise OpenSSL asks on the terminal.
int NoPassword(char*, int, int, void*) { return -1; }

std::vector<Owned<X509>> CertificatesIn(const std::string& pem) {
  std::vector<Owned<X509>> all;
  const Owned<BIO> reader = Reader(pem);
  while (X509* next = PEM_read_bio_X509_AUX(reader.get(), nullptr, NoPassword, nullptr))
    all.emplace_back(next, X509_free);
  ERR_clear_error();
  return all;
}

bool UseIdentity(SSL_CTX* context, const std::string& chain, const std::string& key) {
  const std::vector certificates = CertificatesIn(chain);
  const Owned<EVP_PKEY> secret(
      PEM_read_bio_PrivateKey(Reader(key).get(), nullptr, NoPassword, nullptr), EVP_PKEY_free);
  bool usable = secret && !certificates.empty() &&
                SSL_CTX_use_cert_and_key(context, certificates[0].get(), secret.get(), nullptr,
                                         /*override=*/1) == 1;
  for (size_t i = 1; usable && i < certificates.size(); ++i)
    usable = SSL_CTX_add1_chain_cert(context, certificates[i].get()) == 1;
  return usable;
}

std::string TextOf(const ASN1_STRING* value) {
  unsigned char* utf8 = nullptr;
  const int size = ASN1_STRING_to_UTF8(&utf8, value);
  const Owned<unsigned char> owner(utf8, [](unsigned char* text) { OPENSSL_free(text); });
  return size > 0 ? std::string(utf8, utf8 + size) : "";
}

std::string FirstAlternativeName(const X509* certificate, int type) {
  const Owned<GENERAL_NAMES> names(static_cast<GENERAL_NAMES*>(X509_get_ext_d2i(
                                       certificate, NID_subject_alt_name, nullptr, nullptr)),
                                   GENERAL_NAMES_free);
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    const GENERAL_NAME* name = sk_GENERAL_NAME_value(names.get(), i);
    if (name->type == type && ASN1_STRING_length(name->d.ia5) > 0) return TextOf(name->d.ia5);
  }
  return "";
}

}  // namespace

absl::StatusOr<TlsContext> MakeTlsContext(const std::string& chain, const std::string& key,
                                          const std::string& ca) {
  TlsContext context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* raw = context.get();
  if (raw == nullptr || (!chain.empty() && !UseIdentity(raw, chain, key))) return TakeTlsError();
  SSL_CTX_set_min_proto_version(raw, TLS1_3_VERSION);
  // The first is the fastest wherever there are AES instructions.
  SSL_CTX_set_ciphersuites(
      raw, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
  SSL_CTX_set_options(raw, SSL_OP_CIPHER_SERVER_PREFERENCE);
  SSL_CTX_set_num_tickets(raw, 0);  // A resumed session would skip the check of certificates.
  if (!ca.empty()) SSL_CTX_set_verify(raw, SSL_VERIFY_PEER, nullptr);
  for (const Owned<X509>& authority : CertificatesIn(ca))
    X509_STORE_add_cert(SSL_CTX_get_cert_store(raw), authority.get());
  return context;
}

bool IsCertificateFor(X509* certificate, const std::string& name) {
  constexpr int kNoIpAddress = -2;
  if (const int found = X509_check_ip_asc(certificate, name.c_str(), 0); found != kNoIpAddress)
    return found == 1;
  unsigned flags = X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS;
  if (X509_get_ext_by_NID(certificate, NID_subject_alt_name, -1) >= 0)
    flags |= X509_CHECK_FLAG_NEVER_CHECK_SUBJECT;
  // OpenSSL would take a leading dot to stand for any host in that domain.
  return !name.starts_with('.') &&
         X509_check_host(certificate, name.data(), name.size() - (name.ends_with('.') ? 1 : 0),
                         flags, nullptr) == 1;
}

std::string NameIn(const X509* certificate) {
  std::string name = FirstAlternativeName(certificate, GEN_URI);
  const X509_NAME* subject = X509_get_subject_name(certificate);
  if (const int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
      name.empty() && index >= 0) {
    name = TextOf(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index)));
  }
  return name.empty() ? FirstAlternativeName(certificate, GEN_DNS) : name;
}

absl::Status TakeTlsError() {
  const char* why = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return absl::UnavailableError(absl::StrCat("TLS: ", why != nullptr ? why : "it failed"));
}

}  // namespace gpuferry
