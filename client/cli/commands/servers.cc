#include "client/cli/commands/servers.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <thread>

#include "gpuferry/wire/address.h"

namespace gpuferry::cli {

std::vector<std::string> SplitServers(const std::vector<std::string>& lists) {
  std::vector<std::string> servers;
  for (const std::string& list : lists) {
    if (const auto addresses = Address::ParseList(list); addresses.ok() && addresses->size() > 1) {
      for (const Address& address : *addresses) servers.push_back(address.ToString());
    } else {
      servers.push_back(list);
    }
  }
  return servers;
}

void ForEachHost(const std::vector<std::string>& servers,
                 const std::function<void(std::span<const size_t>)>& visit) {
  constexpr size_t kMaxThreads = 32;
  std::map<std::string, std::vector<size_t>> by_host;
  for (size_t i = 0; i < servers.size(); ++i) {
    const auto list = Address::ParseList(servers[i]);
    by_host[!list.ok() || list->front().IsLocal() ? "" : list->front().host].push_back(i);
  }
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < by_host.size(); i = next++)
      visit(std::next(by_host.begin(), static_cast<ptrdiff_t>(i))->second);
  };
  std::vector<std::jthread> threads(std::min(kMaxThreads, by_host.size()));
  for (std::jthread& thread : threads) thread = std::jthread(work);
}

}  // namespace gpuferry::cli
