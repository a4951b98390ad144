#include "client/cpp/src/proxy.h"

#include <arpa/inet.h>

#include <array>
#include <cstdlib>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace gpuferry {
namespace {

std::string Variable(const char* name) {
  return std::string(absl::NullSafeStringView(std::getenv(name)));
}

// `network` is such as "10.0.0.0/8".
bool InNetwork(const std::string& host, const std::string& network) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(network, '/');
  const int family = absl::StrContains(host, ':') ? AF_INET6 : AF_INET;
  std::array<uint8_t, 16> ours{};
  std::array<uint8_t, 16> theirs{};
  uint32_t bits = 0;
  bool inside = absl::SimpleAtoi(parts.second, &bits) && bits <= 128 &&
                inet_pton(family, host.c_str(), ours.data()) == 1 &&
                inet_pton(family, parts.first.c_str(), theirs.data()) == 1;
  for (uint32_t i = 0; inside && i < bits; ++i)
    inside = ((ours[i / 8] ^ theirs[i / 8]) & (0x80 >> i % 8)) == 0;
  return inside;
}

bool Bypasses(const Address& address) {
  if (address.IsLocal() || address.host == "0.0.0.0" || address.host == "::") return true;
  for (const char* name : {"no_grpc_proxy", "no_proxy", "NO_PROXY"}) {
    for (const auto word :
         absl::StrSplit(Variable(name), absl::ByAnyChar(", "), absl::SkipEmpty())) {
      // Any suffix counts, as it does for gRPC, which reads the first two as well.
      const std::string entry(word.substr(word[0] == '*' ? 1 : 0));
      if (absl::EndsWithIgnoreCase(address.host, entry) ||
          (absl::StrContains(entry, ':') && absl::EndsWithIgnoreCase(address.ToUri(), entry)) ||
          InNetwork(address.host, entry))
        return true;
    }
  }
  return false;
}

}  // namespace

std::string ProxyFor(const Address& address) {
  for (const char* name : {"grpc_proxy", "https_proxy", "http_proxy"}) {
    std::string url = Variable(name);
    if (url.empty()) continue;
    url.erase(url.find_last_not_of('/') + 1);
    return Bypasses(address) ? "" : url.substr(url.find_last_of("/@") + 1);
  }
  return "";
}

}  // namespace gpuferry
