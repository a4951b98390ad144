#include "gpuferry/base/cgroup.h"

#include <algorithm>
#include <fstream>

#include "absl/strings/str_split.h"

namespace gpuferry {

std::vector<std::string> CgroupFolders(const std::string& controller) {
  const std::string v2 = "/sys/fs/cgroup";
  const std::string v1 = v2 + "/" + controller;
  std::vector<std::string> folders = {v2, v1};
  std::ifstream groups("/proc/self/cgroup");
  // Lines such as "0::/a/b" for v2, and "3:cpu,cpuacct:/a/b" for v1.
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && std::ranges::count(controllers, controller) == 0) continue;
    std::string folder = fields[1].empty() ? v2 : v1;
    for (const auto name : absl::StrSplit(fields[2], '/', absl::SkipEmpty())) {
      folders.push_back(folder.append("/").append(name.data(), name.size()));
    }
  }
  return folders;
}

}  // namespace gpuferry
