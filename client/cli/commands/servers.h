#pragma once

// For the commands that visit several daemons one by one.

#include <functional>
#include <span>
#include <string>
#include <vector>

namespace gpuferry::cli {

// The single addresses in words that may be lists with commas.
std::vector<std::string> SplitServers(const std::vector<std::string>& lists);

// Gives `visit` the indices of each host's servers. Hosts are visited at once, from several
// threads; one host's GPUs go to one call, since they share its memory and buses.
void ForEachHost(const std::vector<std::string>& servers,
                 const std::function<void(std::span<const size_t>)>& visit);

}  // namespace gpuferry::cli
