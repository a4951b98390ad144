#include "server/device/numa.h"

#include <cstdlib>
#include <fstream>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace gpuferry::server {

std::optional<NumaPlace> ReadNumaPlace(const std::filesystem::path& folder) {
  int node = 0;
  if (!(std::ifstream(folder / "numa_node") >> node) || node < 0) return std::nullopt;
  NumaPlace place = {static_cast<uint32_t>(node)};
  std::ifstream list(folder / "local_cpulist");  // such as 0-15,32-47
  for (std::string range; std::getline(list, range, ',');) {
    const std::pair<std::string_view, std::string_view> ends = absl::StrSplit(range, '-');
    uint32_t first = 0;
    uint32_t last = 0;
    if (!absl::SimpleAtoi(ends.first, &first)) continue;
    if (!absl::SimpleAtoi(ends.second, &last)) last = first;
    for (uint32_t cpu = first; cpu <= last && cpu < CPU_SETSIZE; ++cpu) CPU_SET(cpu, &place.cpus);
  }
  return place;
}

// A line has a mapping's start, and then words such as N1=512 for its pages on each node.
std::optional<uint32_t> NumaNodeOf(const void* address, const std::filesystem::path& maps) {
  std::ifstream file(maps);
  std::string mapping;
  for (std::string line; std::getline(file, line); mapping = line) {
    if (std::strtoull(line.c_str(), nullptr, 16) > reinterpret_cast<uintptr_t>(address)) break;
  }
  std::optional<uint32_t> fullest;
  uint64_t most = 0;
  for (const std::string_view word : absl::StrSplit(mapping, ' ')) {
    std::pair<std::string_view, std::string_view> parts = absl::StrSplit(word, '=');
    uint32_t node = 0;
    uint64_t pages = 0;
    if (absl::ConsumePrefix(&parts.first, "N") && absl::SimpleAtoi(parts.first, &node) &&
        absl::SimpleAtoi(parts.second, &pages) && pages > most) {
      fullest = node;
      most = pages;
    }
  }
  return fullest;
}

ScopedNumaAffinity::ScopedNumaAffinity(const std::optional<NumaPlace>& place) {
  if (!place || sched_getaffinity(0, sizeof(before_), &before_) != 0) return;
  cpu_set_t near;
  CPU_AND(&near, &before_, &place->cpus);
  moved_ = !CPU_EQUAL(&near, &before_) && sched_setaffinity(0, sizeof(near), &near) == 0;
}

ScopedNumaAffinity::~ScopedNumaAffinity() {
  if (moved_) sched_setaffinity(0, sizeof(before_), &before_);
}

}  // namespace gpuferry::server
