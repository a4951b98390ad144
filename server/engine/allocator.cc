#include "server/engine/allocator.h"

#include "absl/strings/str_cat.h"

#include "gpuferry/text.h"
#include "server/device/host_memory.h"

namespace gpuferry::server {

absl::StatusOr<Allocation> Allocator::Allocate(Placement placement, uint64_t size) {
  const auto context = [&] { return absl::StrCat("cannot allocate ", FormatBytes(size)); };
  const bool on_device = placement == Placement::kDevice;
  Budget& budget = on_device ? device_budget_ : host_budget_;
  std::optional<Budget::Share> share = budget.TryTake(size);
  if (!share) {
    return absl::ResourceExhaustedError(
        absl::StrCat(context(), ": ", FormatBytes(budget.used()), " of the limit of ",
                     FormatBytes(budget.limit()), " is in use; free buffers or raise the daemon's ",
                     on_device ? "--memory-limit" : "--host-memory-limit"));
  }
  absl::StatusOr<std::unique_ptr<Memory>> memory = on_device ? device_.AllocateDevice(size)
                                                   : placement == Placement::kPinned
                                                       ? device_.AllocatePinned(size)
                                                       : AllocatePageable(size);
  if (!memory.ok()) return Annotate(memory.status(), context());
  return Allocation{*std::move(share), *std::move(memory)};
}

}  // namespace gpuferry::server
