#include "server/rpc/auth/tokens.h"

#include <openssl/asn1.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/sha.h>

#include <algorithm>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

#include "gpuferry/base/credential_file.h"
#include "gpuferry/base/status_macros.h"
#include "server/rpc/auth/word_lines.h"

namespace gpuferry::server {
namespace {

constexpr size_t kMaxTokens = 4096;
constexpr int kMaxNameCharacters = 256;

std::array<unsigned char, SHA256_DIGEST_LENGTH> Digest(std::string_view token) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest;
  CHECK(SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data()));
  return digest;
}

bool IsName(std::string_view word) {
  // With no output, this only checks the encoding and counts the characters.
  const int type = ASN1_mbstring_ncopy(nullptr, reinterpret_cast<const unsigned char*>(word.data()),
                                       static_cast<int>(word.size()), MBSTRING_UTF8,
                                       B_ASN1_UTF8STRING, 1, kMaxNameCharacters);
  ERR_clear_error();
  return type > 0 && std::ranges::none_of(word, absl::ascii_iscntrl);
}

absl::Status CheckLine(Words words) {
  if (words.size() != 2) {
    return absl::InvalidArgumentError("write a name and a token, with a space between them");
  }
  if (!IsName(words[0])) {
    return absl::InvalidArgumentError(
        absl::StrCat("a name has up to ", kMaxNameCharacters, " visible characters, in UTF-8"));
  }
  return CheckToken(words[1]);
}

}  // namespace

absl::StatusOr<Tokens> Tokens::Parse(std::string_view text) {
  Tokens tokens;
  GF_RETURN_IF_ERROR(ForEachLine(text, [&](Words words) {
    GF_RETURN_IF_ERROR(CheckLine(words));
    if (tokens.NameOf(words[1]) != nullptr)
      return absl::InvalidArgumentError("an earlier line has the same token");
    if (tokens.size() == kMaxTokens)
      return absl::InvalidArgumentError(absl::StrCat("the file has over ", kMaxTokens, " tokens"));
    tokens.entries_.push_back({std::string(words[0]), Digest(words[1])});
    return absl::OkStatus();
  }));
  return tokens;
}

bool Tokens::HasName(std::string_view name) const {
  return std::ranges::find(entries_, name, &Entry::name) != entries_.end();
}

const std::string* Tokens::NameOf(std::string_view token) const {
  const auto digest = Digest(token);
  const std::string* name = nullptr;
  for (const Entry& entry : entries_) {
    if (CRYPTO_memcmp(entry.digest.data(), digest.data(), digest.size()) == 0) name = &entry.name;
  }
  return name;
}

}  // namespace gpuferry::server
