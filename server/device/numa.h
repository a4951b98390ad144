#pragma once

// Which NUMA node a GPU or a page is on. The system calls for this are closed to containers, so it
// goes by the files that Linux offers.

#include <sched.h>

#include <cstdint>
#include <filesystem>
#include <optional>

namespace gpuferry::server {

struct NumaPlace {
  uint32_t node = 0;
  cpu_set_t cpus = {};
};

// Of the PCI device with this folder in sysfs. Nothing if the machine does not say.
std::optional<NumaPlace> ReadNumaPlace(const std::filesystem::path& folder);

// The node with most pages of the mapping that has `address`.
std::optional<uint32_t> NumaNodeOf(const void* address,
                                   const std::filesystem::path& maps = "/proc/self/numa_maps");

// Keeps this thread on a node's cores, where Linux then puts the pages that it touches first. It
// does nothing if the thread may run on none of them.
class ScopedNumaAffinity {
 public:
  explicit ScopedNumaAffinity(const std::optional<NumaPlace>& place);
  ScopedNumaAffinity(const ScopedNumaAffinity&) = delete;
  ScopedNumaAffinity& operator=(const ScopedNumaAffinity&) = delete;
  ~ScopedNumaAffinity();

 private:
  cpu_set_t before_ = {};
  bool moved_ = false;
};

}  // namespace gpuferry::server
