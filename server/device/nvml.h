#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "server/device/libraries/shared_library.h"

namespace gpuferry::server {

// gpuferry.v1.GpuReadings describes the fields.
struct GpuReadings {
  struct Throttling {
    bool power_cap, thermal, power_brake, hardware_slowdown;
  };
  struct RemappedRows {
    uint32_t corrected, uncorrected;
    bool pending, failed;
  };

  std::string nvml_error;
  std::optional<std::string> uuid;
  std::optional<uint32_t> temperature_celsius;
  std::optional<double> power_watts;
  std::optional<double> power_limit_watts;
  std::optional<uint32_t> utilization_percent;
  std::optional<Throttling> throttling;
  std::optional<uint64_t> corrected_ecc_errors;
  std::optional<uint64_t> uncorrected_ecc_errors;
  std::optional<RemappedRows> remapped_rows;
  std::optional<uint64_t> pcie_replays;
  std::optional<uint32_t> other_processes;
  std::optional<uint64_t> other_memory_bytes;
  std::optional<uint32_t> gpu_numa_node;
  std::optional<uint32_t> pool_numa_node;
};

// NVIDIA's management library, which comes with the driver. For one thread at a time.
class Nvml {
 public:
  explicit Nvml(const char* soname = "libnvidia-ml.so.1") : library_("NVML", soname) {}

  // All but the NUMA nodes. On a GPU that is failing, it may never return.
  GpuReadings Read(const std::string& pci_address);

 private:
  // Returns NVML's code, which is 0 for success.
  template <typename... Args>
  int Call(const char* name, Args... args);
  // For a function whose last parameter takes its result.
  template <typename Result, typename... Args>
  std::optional<Result> Get(const char* name, Args... args);
  void ReadMemoryHealth(void* gpu, GpuReadings& readings);
  void ReadProcesses(void* gpu, GpuReadings& readings);

  SharedLibrary library_;
  bool started_ = false;
};

}  // namespace gpuferry::server
