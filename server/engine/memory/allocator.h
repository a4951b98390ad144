#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

#include "gpuferry/base/unique_fd.h"
#include "server/device/device.h"
#include "server/engine/quota/account.h"

namespace gpuferry::server {

// kUncleared is device memory that may hold an earlier owner's bytes.
enum class Placement { kDevice, kUncleared, kPinned, kPageable };

// Memory, and what it takes of the daemon's limit and of its identity's.
struct Allocation {
  std::byte* data() const { return memory->data(); }

  Budget::Share share;
  Budget::Share account_share;
  std::unique_ptr<Memory> memory;
};

// Hands out memory, zeroed unless it says otherwise, under the daemon's limits. Thread-safe.
class Allocator {
 public:
  Allocator(Device& device, uint64_t device_limit, uint64_t host_limit)
      : device_(device), device_budget_(device_limit), host_budget_(host_limit) {}

  absl::StatusOr<Allocation> Allocate(Account& account, Placement placement, uint64_t size);
  // Pinned memory that another process can map through `file`.
  absl::StatusOr<Allocation> AllocateShared(Account& account, uint64_t size, UniqueFd& file);

  const Budget& device_budget() const { return device_budget_; }
  const Budget& host_budget() const { return host_budget_; }

 private:
  using Maker = absl::FunctionRef<absl::StatusOr<std::unique_ptr<Memory>>()>;
  absl::StatusOr<Allocation> Make(Account& account, Budget& budget, uint64_t size, Maker make);

  Device& device_;
  Budget device_budget_;
  Budget host_budget_;
};

}  // namespace gpuferry::server
