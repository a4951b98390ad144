#pragma once

#include <future>
#include <memory>
#include <optional>

#include "absl/synchronization/mutex.h"

#include "server/device/device.h"
#include "server/device/nvml.h"

namespace gpuferry::server {

// Reads the GPU's state without letting a GPU that hangs take its callers along. Thread-safe.
class Sensors {
 public:
  Sensors(const DeviceInfo& device, std::optional<uint32_t> pool_numa_node,
          std::shared_ptr<Nvml> nvml = std::make_shared<Nvml>())
      : device_(device), pool_numa_node_(pool_numa_node), nvml_(std::move(nvml)) {}

  // Takes up to 2 seconds. Nothing on the CPU.
  std::optional<GpuReadings> Read();

 private:
  std::shared_future<GpuReadings> StartOrJoin();

  const DeviceInfo& device_;
  const std::optional<uint32_t> pool_numa_node_;
  const std::shared_ptr<Nvml> nvml_;
  absl::Mutex mutex_;
  std::shared_future<GpuReadings> latest_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpuferry::server
