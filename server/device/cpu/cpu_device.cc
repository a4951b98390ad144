#include "server/device/cpu/cpu_device.h"

#include <algorithm>
#include <fstream>

#include "absl/strings/ascii.h"

#include "gpuferry/base/status_macros.h"
#include "server/device/cpu/cpu_kernels.h"
#include "server/device/cpu/cpu_stream.h"
#include "server/device/host_memory.h"

namespace gpuferry::server {
namespace {

constexpr uint64_t kMaxSoiledBytes = 256 * kKiB;

std::string CpuName() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    if (line.starts_with("model name")) {
      return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
    }
  }
  return "CPU";
}

class CpuDevice final : public Device {
 public:
  const DeviceInfo& info() const override { return info_; }
  PcieLink ReadLink() const override { return {}; }
  absl::Status health() const override { return absl::OkStatus(); }

  absl::StatusOr<std::unique_ptr<Memory>> AllocateDevice(uint64_t size) override {
    return AllocatePageable(size);
  }

  absl::StatusOr<std::unique_ptr<Memory>> AllocatePinned(uint64_t size) override {
    return AllocateDevice(size);
  }

  // Small blocks are soiled, as a GPU's may be, so that a read of unwritten memory shows here too.
  absl::StatusOr<std::unique_ptr<Memory>> AllocateUncleared(uint64_t size) override {
    GF_ASSIGN_OR_RETURN(std::unique_ptr<Memory> memory, AllocatePageable(size));
    if (size <= kMaxSoiledBytes) std::ranges::fill(memory->bytes(), std::byte{0x5b});
    return memory;
  }

  absl::StatusOr<std::unique_ptr<Memory>> Pin(Mapping mapping) override {
    return Adopt(std::move(mapping));
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override { return MakeCpuStream(); }

  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override { return MakeCpuEvent(); }

  absl::StatusOr<std::shared_ptr<const Kernel>> GetKernel(const KernelSpec& spec) override {
    return std::make_shared<CpuKernel>(
        std::visit([](const auto& kind) { return MakeCpuKernel(kind); }, spec));
  }

 private:
  const DeviceInfo info_ = {.backend = "cpu",
                            .name = CpuName(),
                            .memory_bytes = HostMemoryBytes(),
                            .spare_memory_bytes = HostMemoryBytes() / 2};
};

}  // namespace

std::unique_ptr<Device> OpenCpuDevice() { return std::make_unique<CpuDevice>(); }

}  // namespace gpuferry::server
