#include "server/device/host_memory.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "gpuferry/base/cgroup.h"
#include "gpuferry/base/mapping.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/timing.h"

namespace gpuferry::server {
namespace {

class PageableMemory final : public Memory {
 public:
  explicit PageableMemory(Mapping mapping) : mapping_(std::move(mapping)) {}
  std::span<std::byte> bytes() const override { return mapping_.bytes(); }

 private:
  Mapping mapping_;
};

// Huge pages are several times quicker to make, pin and map. By default Linux gives an empty file
// in memory none, unless asked in this way. What it cannot give stays empty.
void AskForHugePages(int file, uint64_t size) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, from Linux 6.1
  constexpr uint64_t kSliceBytes = 32 * Mapping::kHugePageBytes;
  // Ordinary pages take less. The kernel is then compacting memory to find huge ones.
  constexpr absl::Duration kSlowSlice = absl::Milliseconds(100);
  const uint64_t whole = size / Mapping::kHugePageBytes * Mapping::kHugePageBytes;
  if (whole == 0 || ftruncate(file, static_cast<off_t>(whole)) != 0) return;
  const absl::StatusOr<Mapping> view = Mapping::Shared(whole, file, /*flags=*/0);
  for (uint64_t start = 0; view.ok() && start < whole; start += kSliceBytes) {
    const uint64_t end = std::min(start + kSliceBytes, whole);
    // Each needs one ordinary page to grow from.
    for (uint64_t at = start; at < end; at += Mapping::kHugePageBytes) {
      if (pwrite(file, "", 1, static_cast<off_t>(at)) != 1) return;
    }
    const Stopwatch watch;
    if (madvise(&view->bytes()[start], end - start, kCollapse) != 0 && errno != EAGAIN) return;
    if (watch.elapsed() > kSlowSlice) return;
  }
}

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
  AskForHugePages(file.get(), size);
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
