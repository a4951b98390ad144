#include "server/device/nvml.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "absl/strings/str_cat.h"

namespace gpuferry::server {
namespace {

// What follows is NVML's binary interface, so that building needs no header of the driver's.
constexpr int kFunctionNotFound = 13;
constexpr int kChipSensor = 0;
constexpr int kCorrected = 0, kUncorrected = 1, kSinceDriverLoad = 0;
constexpr uint64_t kPowerCap = 0x4, kHardwareSlowdown = 0x8, kThermal = 0x20 | 0x40;
constexpr uint64_t kPowerBrake = 0x80;
constexpr uint64_t kUnknownBytes = std::numeric_limits<uint64_t>::max();

struct Utilization {
  uint32_t kernels_percent, memory_percent;
};

struct Process {
  uint32_t pid;
  uint64_t bytes;
  uint32_t gpu_instance, compute_instance;
};

struct MemoryUse {
  uint32_t version = sizeof(MemoryUse) | 2 << 24;
  uint64_t total, reserved, free, used;
};

// What a GPU may have in use beyond the memory of its processes.
constexpr uint64_t kUnlistedBytes = 256 << 20;

std::optional<double> Watts(std::optional<uint32_t> milliwatts) {
  return milliwatts ? std::optional(*milliwatts / 1e3) : std::nullopt;
}

}  // namespace

template <typename... Args>
int Nvml::Call(const char* name, Args... args) {
  const auto function = library_.Find<int(Args...)>(name);
  return function.ok() ? (*function)(args...) : kFunctionNotFound;
}

template <typename Result, typename... Args>
std::optional<Result> Nvml::Get(const char* name, Args... args) {
  Result result{};
  return Call(name, args..., &result) == 0 ? std::optional(result) : std::nullopt;
}

GpuReadings Nvml::Read(const std::string& pci_address) {
  const auto describe = library_.Find<const char*(int)>("nvmlErrorString");
  if (!describe.ok()) {
    return {
        "the daemon cannot load the driver's libnvidia-ml.so.1; a container needs `utility` "
        "in NVIDIA_DRIVER_CAPABILITIES"};
  }
  int code = started_ ? 0 : Call("nvmlInit_v2");
  started_ = code == 0;
  void* gpu = nullptr;  // By its address, since NVML does not number GPUs as CUDA does.
  if (started_) code = Call("nvmlDeviceGetHandleByPciBusId_v2", pci_address.c_str(), &gpu);
  if (code != 0) return {absl::StrCat("NVML says: ", (*describe)(code))};

  GpuReadings readings;
  if (std::array<char, 96> uuid{};
      Call("nvmlDeviceGetUUID", gpu, uuid.data(), static_cast<uint32_t>(uuid.size())) == 0)
    readings.uuid = uuid.data();
  readings.temperature_celsius = Get<uint32_t>("nvmlDeviceGetTemperature", gpu, kChipSensor);
  readings.power_watts = Watts(Get<uint32_t>("nvmlDeviceGetPowerUsage", gpu));
  readings.power_limit_watts = Watts(Get<uint32_t>("nvmlDeviceGetEnforcedPowerLimit", gpu));
  if (const auto use = Get<Utilization>("nvmlDeviceGetUtilizationRates", gpu))
    readings.utilization_percent = use->kernels_percent;
  if (const auto bits = Get<uint64_t>("nvmlDeviceGetCurrentClocksEventReasons", gpu)) {
    readings.throttling = {(*bits & kPowerCap) != 0, (*bits & kThermal) != 0,
                           (*bits & kPowerBrake) != 0, (*bits & kHardwareSlowdown) != 0};
  }
  readings.pcie_replays = Get<uint32_t>("nvmlDeviceGetPcieReplayCounter", gpu);
  ReadMemoryHealth(gpu, readings);
  ReadProcesses(gpu, readings);
  return readings;
}

void Nvml::ReadMemoryHealth(void* gpu, GpuReadings& readings) {
  constexpr char kErrors[] = "nvmlDeviceGetTotalEccErrors";
  readings.corrected_ecc_errors = Get<uint64_t>(kErrors, gpu, kCorrected, kSinceDriverLoad);
  readings.uncorrected_ecc_errors = Get<uint64_t>(kErrors, gpu, kUncorrected, kSinceDriverLoad);
  uint32_t corrected = 0, uncorrected = 0, pending = 0, failed = 0;
  if (Call("nvmlDeviceGetRemappedRows", gpu, &corrected, &uncorrected, &pending, &failed) == 0)
    readings.remapped_rows = {corrected, uncorrected, pending != 0, failed != 0};
}

void Nvml::ReadProcesses(void* gpu, GpuReadings& readings) {
  std::vector<Process> all(1024);
  auto count = static_cast<uint32_t>(all.size());
  // The daemon is one of them. So an empty list means that NVML sees none from here.
  if (Call("nvmlDeviceGetComputeRunningProcesses_v3", gpu, &count, all.data()) != 0 || count == 0)
    return;
  all.resize(count);
  // In a container, the list may have only that container's processes.
  const auto memory = Get<MemoryUse>("nvmlDeviceGetMemoryInfo_v2", gpu);
  if (count == 1 && memory &&
      memory->used > std::min(all[0].bytes, memory->used) + kUnlistedBytes) {
    readings.other_memory_bytes = memory->used - all[0].bytes;
    return;
  }
  readings.other_processes = count - 1;
  // In a container, the ids may be the host's, and then nothing tells which one is the daemon.
  if (count == 1) all.clear();
  std::erase_if(all, [](const Process& one) { return std::cmp_equal(one.pid, getpid()); });
  if (all.size() != count - 1 || std::ranges::count(all, kUnknownBytes, &Process::bytes) > 0)
    return;
  readings.other_memory_bytes = 0;
  for (const Process& one : all) *readings.other_memory_bytes += one.bytes;
}

}  // namespace gpuferry::server
