#include "server/engine/memory/allocator.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "server/device/host_memory.h"

namespace gpuferry::server {
namespace {

constexpr uint64_t kPage = 4 * kKiB;

// What a caller that holds `held` bytes can do about `charge` not fitting `budget`.
const char* Remedy(const Budget& budget, uint64_t charge, uint64_t held) {
  if (charge > budget.limit()) return "use smaller arrays";
  return budget.used() <= budget.limit() - charge + held
             ? "free buffers"
             : "try again when others have freed theirs";
}

}  // namespace

absl::StatusOr<Allocation> Allocator::Allocate(Account& account, Placement placement,
                                               uint64_t size) {
  if (placement == Placement::kUncleared) {
    // A program can make very many tiny arrays, and each costs the daemon far more than its bytes.
    return Make(account, device_budget_, size == 0 ? 0 : std::max(size, kPage),
                [&] { return device_.AllocateUncleared(size); });
  }
  if (placement == Placement::kDevice) {
    return Make(account, device_budget_, size, [&] { return device_.AllocateDevice(size); });
  }
  return Make(account, host_budget_, size, [&] {
    return placement == Placement::kPinned ? device_.AllocatePinned(size) : AllocatePageable(size);
  });
}

absl::StatusOr<Allocation> Allocator::AllocateShared(Account& account, uint64_t size,
                                                     UniqueFd& file) {
  return Make(account, host_budget_, size, [&]() -> absl::StatusOr<std::unique_ptr<Memory>> {
    GF_ASSIGN_OR_RETURN(file, CreateSealedFile(size));
    GF_ASSIGN_OR_RETURN(Mapping mapping, Mapping::Shared(size, file.get()));
    return device_.Pin(std::move(mapping));
  });
}

absl::StatusOr<Allocation> Allocator::Make(Account& account, Budget& budget, uint64_t size,
                                           Maker make) {
  const auto context = [&] { return absl::StrCat("cannot allocate ", FormatBytes(size)); };
  const bool on_device = &budget == &device_budget_;
  const uint64_t charge = on_device ? size : (size + kPage - 1) / kPage * kPage;
  Budget& own = on_device ? account.memory : account.host_memory;
  const char* const flag = on_device ? "memory-limit" : "host-memory-limit";
  const uint64_t held = own.used();
  std::optional<Budget::Share> own_share = own.TryTake(charge);
  if (!own_share && own.limit() != Quota::kNone) {
    return absl::ResourceExhaustedError(
        absl::StrCat(context(), ": ", account.Title(), " holds ", FormatBytes(own.used()),
                     " of its limit of ", FormatBytes(own.limit()), " ", account.OriginOf(flag),
                     "; ", Remedy(own, charge, own.used())));
  }
  std::optional<Budget::Share> share = own_share ? budget.TryTake(charge) : std::nullopt;
  if (!share) {
    return absl::ResourceExhaustedError(
        absl::StrCat(context(), ": ", FormatBytes(budget.used()), " of the limit of ",
                     FormatBytes(budget.limit()), " is in use (the daemon's --", flag, "); ",
                     Remedy(budget, charge, held)));
  }
  absl::StatusOr<std::unique_ptr<Memory>> memory = make();
  if (!memory.ok()) return Annotate(memory.status(), context());
  return Allocation{*std::move(share), *std::move(own_share), *std::move(memory)};
}

}  // namespace gpuferry::server
