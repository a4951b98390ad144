#include "gpuferry/wire/address.h"

#include <arpa/inet.h>
#include <sys/un.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry {
namespace {

absl::StatusOr<Address> ParseLoosely(const std::string& given) {
  std::string text = given;
  if (text.starts_with("unix:")) return Address::Parse(text);
  const auto drop = [&](const std::string& scheme) {
    // "dns:80" is a host and its port.
    const bool found = absl::StartsWithIgnoreCase(text, scheme) &&
                       text.find_first_not_of("0123456789", scheme.size()) != std::string::npos;
    if (found) text = text.substr(scheme.size(), text.find_last_not_of('/') + 1 - scheme.size());
    return found;
  };
  const bool tls = std::ranges::any_of(std::array{"https://", "grpcs://", "grpc+tls://"}, drop);
  for (const char* scheme :
       {"dns:///", "dns:", "ipv4:", "ipv6:", "grpc://", "grpc+tcp://", "tcp://", "http://"}) {
    drop(scheme);
  }
  // A lone number is more likely a port than a host.
  const bool host_alone = text.ends_with(']') || (!absl::StrContains(text, ':') &&
                                                  !std::ranges::all_of(text, absl::ascii_isdigit));
  absl::StatusOr<Address> address = Address::Parse(host_alone ? text + ":7455" : text);
  if (!address.ok()) return Address::Parse(given).status();  // which quotes what the user wrote
  address->needs_tls = tls;
  return address;
}

}  // namespace

std::string DefaultAddress() {
  const char* variable = std::getenv("GPUFERRY_SERVER");
  return variable != nullptr && *variable != 0 ? variable : kDefaultAddress;
}

absl::StatusOr<Address> Address::Parse(std::string_view text) {
  const auto invalid = [&](const char* why) {
    return absl::InvalidArgumentError(absl::StrCat("bad address ", Quote(text, 200), ": ", why));
  };
  Address address;
  if (text.starts_with("unix:")) {
    address.path = text.substr(text.starts_with("unix:///") ? 7 : 5);
    if (address.path.empty() || address.path.size() >= sizeof(sockaddr_un::sun_path)) {
      return invalid("a socket's path has 1 to 107 bytes");
    }
    return address;
  }
  constexpr char kForms[] = "write HOST:PORT, [IPV6]:PORT or unix:PATH";
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return invalid(kForms);
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (host.empty() || host.find_first_of(bracketed ? "/@[]" : "/@[]:") != std::string_view::npos ||
      std::ranges::any_of(host, absl::ascii_isspace)) {
    return invalid(kForms);
  }
  address.host = host;
  const char* const end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data() + colon + 1, end, address.port);
  if (error != std::errc() || rest != end) return invalid("the port is a number up to 65535");
  return address;
}

absl::StatusOr<std::vector<Address>> Address::ParseList(std::string_view text) {
  std::vector<Address> list;
  for (const absl::string_view part :
       absl::StrSplit(absl::string_view(text.data(), text.size()), ',')) {
    GF_ASSIGN_OR_RETURN(list.emplace_back(),
                        ParseLoosely(std::string(absl::StripAsciiWhitespace(part))));
  }
  return list;
}

bool Address::IsLocal() const {
  if (is_unix() || absl::EqualsIgnoreCase(host, "localhost")) return true;
  if (in_addr v4{}; inet_pton(AF_INET, host.c_str(), &v4) == 1) {
    return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  in6_addr v6{};
  return inet_pton(AF_INET6, host.c_str(), &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6);
}

std::string Address::ToString() const {
  if (is_unix()) return "unix:" + path;
  return (needs_tls ? "grpcs://" : "") + ToUri();
}

std::string Address::ToUri() const {
  if (!is_unix())
    return absl::StrCat(absl::StrContains(host, ':') ? "[" + host + "]" : host, ":", port);
  std::string uri = "unix:";
  for (const char c : path) {
    // A path that starts with two slashes would be read as an authority.
    const bool plain = absl::ascii_isalnum(c) || (c == '/' && uri.back() != '/');
    uri += plain ? std::string(1, c) : absl::StrFormat("%%%02X", static_cast<uint8_t>(c));
  }
  return uri;
}

}  // namespace gpuferry
