#include "server/engine/allocator.h"

#include "absl/strings/str_cat.h"

#include "gpuferry/text.h"

namespace gpuferry::server {

absl::StatusOr<Allocation> Allocator::Allocate(uint64_t size) {
  const auto context = [&] { return absl::StrCat("cannot allocate ", FormatBytes(size)); };
  std::optional<Budget::Share> share = budget_.TryTake(size);
  if (!share) {
    return absl::ResourceExhaustedError(
        absl::StrCat(context(), ": ", FormatBytes(budget_.used()), " of the memory limit of ",
                     FormatBytes(budget_.limit()),
                     " is in use; free buffers or raise the daemon's --memory-limit"));
  }
  absl::StatusOr<std::unique_ptr<Memory>> memory = device_.AllocateDevice(size);
  if (!memory.ok()) return Annotate(memory.status(), context());
  return Allocation{*std::move(share), *std::move(memory)};
}

}  // namespace gpuferry::server
