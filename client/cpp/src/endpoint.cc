#include "client/cpp/src/endpoint.h"

#include <netdb.h>

#include <future>
#include <memory>
#include <set>
#include <system_error>
#include <thread>

#include "client/cpp/src/operation.h"

namespace gpuferry {
namespace {

std::set<std::string> LookUp(const std::string& host, int flags) {
  const addrinfo hints = {.ai_flags = flags, .ai_socktype = SOCK_STREAM};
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
  std::packaged_task task([host] { return LookUp(host, 0); });
  std::future result = task.get_future();
  std::thread(std::move(task)).detach();
  while (result.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
    if (!Operation(options).Check().ok()) return {};
  }
  return result.get();
} catch (const std::system_error&) {
  return {};
}

}  // namespace

bool NeedsResolving(const Address& address) {
  return !address.IsLocal() && LookUp(address.host, AI_NUMERICHOST).empty();
}

std::vector<Endpoint> Resolve(const Address& address, const CallOptions& options) {
  std::vector<Endpoint> endpoints;
  size_t v6 = 0;
  for (const std::string& ip : LookUpInTime(address.host, options)) {
    endpoints.push_back({address, ip});
    v6 += ip.find(':') == std::string::npos ? 0 : 1;
  }
  const bool one_host = v6 <= 1 && endpoints.size() - v6 <= 1;
  if (!endpoints.empty() && one_host && !ProxyFor(address).empty()) return {{address}};
  return endpoints;
}

}  // namespace gpuferry
