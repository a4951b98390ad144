#include "server/device/host_memory.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "gpuferry/base/cgroup.h"
#include "gpuferry/base/mapping.h"
#include "gpuferry/base/status_macros.h"

namespace gpuferry::server {
namespace {

class PageableMemory final : public Memory {
 public:
  explicit PageableMemory(Mapping mapping) : mapping_(std::move(mapping)) {}
  std::span<std::byte> bytes() const override { return mapping_.bytes(); }

 private:
  Mapping mapping_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Memory>> AllocatePageable(uint64_t size) {
  GF_ASSIGN_OR_RETURN(Mapping mapping, Mapping::Anonymous(size));
  return Adopt(std::move(mapping));
}

std::unique_ptr<Memory> Adopt(Mapping mapping) {
  return std::make_unique<PageableMemory>(std::move(mapping));
}

absl::StatusOr<UniqueFd> CreateSealedFile(uint64_t size) {
  UniqueFd file(memfd_create("gpuferry", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file.valid()) return absl::ErrnoToStatus(errno, "memfd_create");
  while (size > 0 && fallocate(file.get(), 0, 0, static_cast<off_t>(size)) != 0) {
    if (errno != EINTR) return absl::ErrnoToStatus(errno, "fallocate");
  }
  if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return absl::ErrnoToStatus(errno, "sealing a file");
  }
  return file;
}

uint64_t HostMemoryBytes() {
  uint64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const std::string& folder : CgroupFolders("memory")) {
    for (const char* file : {"/memory.max", "/memory.high", "/memory.limit_in_bytes"}) {
      if (uint64_t limit = 0; std::ifstream(folder + file) >> limit) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

}  // namespace gpuferry::server
