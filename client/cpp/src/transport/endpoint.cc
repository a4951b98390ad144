#include "client/cpp/src/transport/endpoint.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <array>
#include <cstdlib>
#include <future>
#include <memory>
#include <set>
#include <system_error>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

#include "client/cpp/src/transport/call_context.h"

namespace gpuferry {
namespace {

std::set<std::string> LookUp(const std::string& host) {
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &first) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::set<std::string> ips;
  for (const addrinfo* next = first; next != nullptr; next = next->ai_next) {
    if (char ip[NI_MAXHOST]; getnameinfo(next->ai_addr, next->ai_addrlen, ip, sizeof(ip), nullptr,
                                         0, NI_NUMERICHOST) == 0) {
      ips.insert(ip);
    }
  }
  return ips;
}

// getaddrinfo cannot be cancelled, so it runs on a thread that can be left behind.
std::set<std::string> LookUpInTime(const std::string& host, const CallOptions& options) try {
  std::packaged_task task([host] { return LookUp(host); });
  std::future result = task.get_future();
  std::thread(std::move(task)).detach();
  while (result.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
    if (!CheckLimits(options).ok()) return {};
  }
  return result.get();
} catch (const std::system_error&) {
  return {};
}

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

// Whether `name` is `domain`, or ends in a dot and `domain`.
bool InDomain(const std::string& name, const std::string& domain) {
  return absl::EndsWithIgnoreCase('.' + name, domain.starts_with('.') ? domain : '.' + domain);
}

bool Bypasses(const Address& address) {
  if (address.IsLocal() || address.host == "0.0.0.0" || address.host == "::") return true;
  for (const char* name : {"no_grpc_proxy", "no_proxy", "NO_PROXY"}) {
    for (const auto word :
         absl::StrSplit(Variable(name), absl::ByAnyChar(", "), absl::SkipEmpty())) {
      const std::string entry(word.substr(word[0] == '*' ? 1 : 0));
      if (entry.empty() || InDomain(address.host, entry) || InDomain(address.ToUri(), entry) ||
          InNetwork(address.host, entry))
        return true;
    }
  }
  return false;
}

}  // namespace

std::string Endpoint::proxy() const {
  for (const char* name : {"grpc_proxy", "https_proxy", "http_proxy"}) {
    std::string url = Variable(name);
    if (url.empty()) continue;
    url.erase(url.find_last_not_of('/') + 1);
    return !ip.empty() || Bypasses(address) ? "" : url.substr(url.find_last_of("/@") + 1);
  }
  return "";
}

bool NeedsResolving(const Address& address) {
  in_addr ignored{};
  return !address.IsLocal() && address.host.find(':') == std::string::npos &&
         inet_aton(address.host.c_str(), &ignored) == 0;
}

std::vector<Endpoint> Resolve(const Address& address, const CallOptions& options) {
  std::vector<Endpoint> endpoints;
  size_t v6 = 0;
  for (const std::string& ip : LookUpInTime(address.host, options)) {
    endpoints.push_back({address, ip});
    v6 += ip.find(':') == std::string::npos ? 0 : 1;
  }
  const bool one_host = v6 <= 1 && endpoints.size() - v6 <= 1;
  if (!endpoints.empty() && one_host && !Endpoint{address}.proxy().empty()) return {{address}};
  return endpoints;
}

}  // namespace gpuferry
