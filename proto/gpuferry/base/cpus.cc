#include "gpuferry/base/cpus.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <thread>

#include "gpuferry/base/cgroup.h"

namespace gpuferry {
namespace {

int CountCpus() {
  int64_t count = std::thread::hardware_concurrency();
  if (cpu_set_t set; sched_getaffinity(0, sizeof(set), &set) == 0) count = CPU_COUNT(&set);
  for (const std::string& folder : CgroupFolders("cpu")) {
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
      std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
      std::ifstream(folder + "/cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) count = std::min(count, quota / period);
  }
  return static_cast<int>(std::max<int64_t>(count, 1));
}

}  // namespace

int UsableCpus() {
  static const int count = CountCpus();
  return count;
}

}  // namespace gpuferry
