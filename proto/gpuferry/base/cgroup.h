#pragma once

#include <string>
#include <vector>

namespace gpuferry {

// The folders whose limits bind this process: that of its own cgroup and those of its parents,
// under cgroup v2 and under v1's `controller`. Some may not exist, as in a container.
std::vector<std::string> CgroupFolders(const std::string& controller);

}  // namespace gpuferry
