#include "server/engine/allocator.h"

#include "absl/strings/str_cat.h"

#include "gpuferry/status_macros.h"
#include "gpuferry/text.h"
#include "server/device/host_memory.h"

namespace gpuferry::server {

absl::StatusOr<Allocation> Allocator::Allocate(Placement placement, uint64_t size) {
  if (placement == Placement::kDevice) {
    return Make(device_budget_, size, [&] { return device_.AllocateDevice(size); });
  }
  return Make(host_budget_, size, [&] {
    return placement == Placement::kPinned ? device_.AllocatePinned(size) : AllocatePageable(size);
  });
}

absl::StatusOr<Allocation> Allocator::AllocateShared(uint64_t size, UniqueFd& file) {
  return Make(host_budget_, size, [&]() -> absl::StatusOr<std::unique_ptr<Memory>> {
    GF_ASSIGN_OR_RETURN(file, CreateSealedFile(size));
    GF_ASSIGN_OR_RETURN(Mapping mapping, Mapping::Create(size, PROT_READ | PROT_WRITE,
                                                         MAP_SHARED | MAP_POPULATE, file.get()));
    return device_.Pin(std::move(mapping));
  });
}

absl::StatusOr<Allocation> Allocator::Make(Budget& budget, uint64_t size, Maker make) {
  constexpr uint64_t kPage = 4 * kKiB;
  const auto context = [&] { return absl::StrCat("cannot allocate ", FormatBytes(size)); };
  const bool on_device = &budget == &device_budget_;
  std::optional<Budget::Share> share =
      budget.TryTake(on_device ? size : (size + kPage - 1) / kPage * kPage);
  if (!share) {
    return absl::ResourceExhaustedError(
        absl::StrCat(context(), ": ", FormatBytes(budget.used()), " of the limit of ",
                     FormatBytes(budget.limit()), " is in use; free buffers or raise the daemon's ",
                     on_device ? "--memory-limit" : "--host-memory-limit"));
  }
  absl::StatusOr<std::unique_ptr<Memory>> memory = make();
  if (!memory.ok()) return Annotate(memory.status(), context());
  return Allocation{*std::move(share), *std::move(memory)};
}

}  // namespace gpuferry::server
