#include "server/engine/engine.h"

#include <algorithm>

#include "absl/memory/memory.h"

#include "gpuferry/base/cpus.h"
#include "gpuferry/base/status_macros.h"
#include "server/device/host_memory.h"

namespace gpuferry::server {
namespace {

// The twins of the pinned slots are on the device too.
uint64_t DefaultMemoryLimit(const DeviceInfo& device, uint64_t pool_bytes) {
  return device.spare_memory_bytes - std::min(device.spare_memory_bytes, pool_bytes);
}

// Heavy is what takes some tens of microseconds on a GPU, or a millisecond on a core.
GpuScheduler::Rules SharingRules(const DeviceInfo& device) {
  if (device.backend == "cpu") return {1e6, static_cast<size_t>(UsableCpus()), /*mixes=*/true};
  return {2.5e8, 2};  // One call's work hides the other's pause between two turns.
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(std::unique_ptr<Device> device,
                                                       const Options& options) {
  GF_ASSIGN_OR_RETURN(auto pool, StagingPool::Create(*device, options.pinned_pool_bytes));
  return absl::WrapUnique(new Engine(std::move(device), std::move(pool), options));
}

Engine::Engine(std::unique_ptr<Device> device, std::unique_ptr<StagingPool> pool,
               const Options& options)
    : device_(std::move(device)),
      pool_(std::move(pool)),
      lanes_(*device_),
      accounts_(options.quota),
      allocator_(*device_,
                 options.memory_limit_bytes.value_or(
                     DefaultMemoryLimit(device_->info(), options.pinned_pool_bytes)),
                 options.host_memory_limit_bytes.value_or(HostMemoryBytes() / 4)),
      buffers_(allocator_, options.buffer_ttl),
      // Eight is one client's stripes. Half of the cores leaves the rest for the network stack.
      scheduler_(std::max(8, UsableCpus() / 2), std::chrono::milliseconds(50)),
      gpu_scheduler_(SharingRules(device_->info())),
      sensors_(device_->info(), pool_->numa_node()) {}

}  // namespace gpuferry::server
