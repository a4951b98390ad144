// Stands in for NVML. The PCI address that it is asked for says what kind of GPU to be.

#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <string_view>

namespace {

constexpr int kNotSupported = 3, kNotFound = 6;

struct Process {
  uint32_t pid;
  uint64_t bytes;
  uint32_t gpu_instance, compute_instance;
};

bool Is(const char* gpu, std::string_view kind) { return gpu == kind; }

template <typename T>
int Give(const char* gpu, T* result, T value) {
  if (Is(gpu, "virtual")) return kNotSupported;
  *result = value;
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

const char* nvmlErrorString(int /*code*/) { return "Not Found"; }
int nvmlInit_v2() { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, const char** gpu) {
  if (Is(address, "hanging")) sleep(3);
  *gpu = address;
  return Is(address, "missing") ? kNotFound : 0;
}

int nvmlDeviceGetUUID(const char* /*gpu*/, char* uuid, uint32_t size) {
  std::strncpy(uuid, "GPU-1234", size);
  return 0;
}

int nvmlDeviceGetTemperature(const char* gpu, int /*sensor*/, uint32_t* celsius) {
  return Give(gpu, celsius, 91U);
}

int nvmlDeviceGetPowerUsage(const char* gpu, uint32_t* milliwatts) {
  return Give(gpu, milliwatts, 123'500U);
}

int nvmlDeviceGetCurrentClocksEventReasons(const char* gpu, uint64_t* bits) {
  return Give<uint64_t>(gpu, bits, 0x1 | 0x8 | 0x40);  // idle, slowed by the hardware, hot
}

int nvmlDeviceGetTotalEccErrors(const char* gpu, int uncorrected, int /*since*/, uint64_t* count) {
  return Give<uint64_t>(gpu, count, uncorrected == 1 ? 0 : 7);
}

int nvmlDeviceGetComputeRunningProcesses_v3(const char* gpu, uint32_t* count, Process* all) {
  all[0] = {Is(gpu, "in a container") ? 0 : static_cast<uint32_t>(getpid()), 100};
  all[1] = {0, 20};
  all[2] = {0, 3};
  *count = Is(gpu, "virtual") ? 0 : Is(gpu, "blinkered") ? 1 : 3;
  return 0;
}

int nvmlDeviceGetMemoryInfo_v2(const char* gpu, uint64_t* version_total_reserved_free_used) {
  return Give<uint64_t>(gpu, &version_total_reserved_free_used[4], (1 << 30) + 100);
}
}
// NOLINTEND(readability-identifier-naming)
