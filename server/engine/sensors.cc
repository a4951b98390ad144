#include "server/engine/sensors.h"

#include <system_error>
#include <thread>

namespace gpuferry::server {
namespace {

bool IsReadyWithin(const std::shared_future<GpuReadings>& future, int seconds) {
  return future.wait_for(std::chrono::seconds(seconds)) == std::future_status::ready;
}

}  // namespace

std::optional<GpuReadings> Sensors::Read() {
  if (device_.pci_address.empty()) return std::nullopt;
  GpuReadings readings = {"NVML did not answer within 2s"};
  try {
    if (const auto future = StartOrJoin(); IsReadyWithin(future, 2)) readings = future.get();
  } catch (const std::system_error& error) {
    readings.nvml_error = std::string("cannot start a thread: ") + error.what();
  }
  readings.gpu_numa_node = device_.numa_node;
  readings.pool_numa_node = pool_numa_node_;
  return readings;
}

std::shared_future<GpuReadings> Sensors::StartOrJoin() {
  const absl::MutexLock lock(mutex_);
  if (latest_.valid() && !IsReadyWithin(latest_, 0)) return latest_;
  std::packaged_task<GpuReadings()> task(
      [nvml = nvml_, address = device_.pci_address] { return nvml->Read(address); });
  std::shared_future<GpuReadings> future = task.get_future().share();
  std::thread(std::move(task)).detach();  // It owns all that it uses, and may never end.
  return latest_ = std::move(future);
}

}  // namespace gpuferry::server
