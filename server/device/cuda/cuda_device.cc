#include "server/device/cuda/cuda_device.h"

#include <array>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "server/device/cuda/context.h"
#include "server/device/cuda/cuda_stream.h"
#include "server/device/cuda/diagnosis.h"
#include "server/device/cuda/kernels.h"
#include "server/device/cuda/pcie_link.h"
#include "server/device/cuda/routines/scan.h"
#include "server/device/cuda/routines/sort.h"
#include "server/device/numa.h"

namespace gpuferry::server {
namespace {

// The pool keeps this much for reuse and returns the rest to the driver.
constexpr uint64_t kPoolReleaseThreshold = 8 * kGiB;

class CudaMemory final : public Memory {
 public:
  CudaMemory(void* data, uint64_t size, std::function<void()> release)
      : bytes_(static_cast<std::byte*>(data), size), release_(std::move(release)) {}
  CudaMemory(const CudaMemory&) = delete;
  CudaMemory& operator=(const CudaMemory&) = delete;
  ~CudaMemory() override { release_(); }

  std::span<std::byte> bytes() const override { return bytes_; }

 private:
  std::span<std::byte> bytes_;
  std::function<void()> release_;
};

std::unique_ptr<Memory> EmptyMemory() {
  return std::make_unique<CudaMemory>(nullptr, 0, [] {});
}

template <typename T>
cudaError_t LaunchFmaOn(const KernelArgs& args, cudaStream_t stream) {
  const auto input = [&](int i) { return reinterpret_cast<const T*>(args.inputs[i]); };
  return LaunchFma(input(0), input(1), input(2), reinterpret_cast<T*>(args.output), args.count,
                   MaxBlocks(args), stream);
}

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal) : context_(ordinal) {}

  absl::Status Start(int ordinal, int driver_version, bool use_memory_pool) {
    GF_RETURN_IF_ERROR(Describe(ordinal, driver_version));
    GF_ASSIGN_OR_RETURN(const loops::CompileMode mode, loops::ReadCompileMode());
    runners_.emplace(context_, architecture_, mode);
    GF_ASSIGN_OR_RETURN(allocator_, CudaStream::Create(context_, *runners_));
    if (!use_memory_pool || !has_pools_) return WarmUp();

    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, ordinal};
    cudaMemPool_t pool = nullptr;
    GF_RETURN_IF_ERROR(
        context_.Call("creating a memory pool", cudaMemPoolCreate, &pool, &properties));
    pool_.reset(pool);
    uint64_t threshold = kPoolReleaseThreshold;
    GF_RETURN_IF_ERROR(context_.Call("configuring the memory pool", cudaMemPoolSetAttribute, pool,
                                     cudaMemPoolAttrReleaseThreshold, &threshold));
    return WarmUp();
  }

  const DeviceInfo& info() const override { return info_; }
  absl::Status health() const override { return context_.health(); }

  PcieLink ReadLink() const override { return ReadPcieLink(SysfsFolder()); }

  absl::StatusOr<std::unique_ptr<Memory>> AllocateDevice(uint64_t size) override {
    return Allocate(size, /*clear=*/true);
  }

  absl::StatusOr<std::unique_ptr<Memory>> AllocateUncleared(uint64_t size) override {
    return Allocate(size, /*clear=*/false);
  }

  absl::StatusOr<std::unique_ptr<Memory>> AllocatePinned(uint64_t size) override {
    if (size == 0) return EmptyMemory();
    const ScopedNumaAffinity near_the_gpu(numa_place_);
    void* data = nullptr;
    GF_RETURN_IF_ERROR(context_.Call(
        "pinning memory", [&] { return cudaHostAlloc(&data, size, cudaHostAllocMapped); }));
    std::memset(data, 0, size);
    return std::make_unique<CudaMemory>(data, size, [this, data] {
      context_.Call("freeing pinned memory", cudaFreeHost, data).IgnoreError();
    });
  }

  absl::StatusOr<std::unique_ptr<Memory>> Pin(Mapping mapping) override {
    const std::span bytes = mapping.bytes();
    if (bytes.empty()) return EmptyMemory();
    if (!can_pin_) return absl::FailedPreconditionError("this GPU cannot use shared memory");
    GF_RETURN_IF_ERROR(DiagnosePinning(context_.Call(
        "pinning memory", cudaHostRegister, bytes.data(), bytes.size(), cudaHostRegisterMapped)));
    return std::make_unique<CudaMemory>(
        bytes.data(), bytes.size(), [this, kept = std::make_shared<Mapping>(std::move(mapping))] {
          context_.Call("unpinning memory", cudaHostUnregister, kept->bytes().data()).IgnoreError();
        });
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override {
    return CudaStream::Create(context_, *runners_);
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateBackgroundStream() override {
    return CudaStream::Create(context_, *runners_, /*background=*/true);
  }

  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override {
    return CudaEvent::Create(context_);
  }

  absl::StatusOr<std::shared_ptr<const Kernel>> GetKernel(const KernelSpec& spec) override {
    using Made = absl::StatusOr<std::shared_ptr<const Kernel>>;
    return std::visit([this](const auto& kind) -> Made { return this->MakeKernel(kind); }, spec);
  }

 private:
  std::string SysfsFolder() const { return "/sys/bus/pci/devices/" + info_.pci_address; }

  absl::StatusOr<std::unique_ptr<Memory>> Allocate(uint64_t size, bool clear) {
    if (size == 0) return EmptyMemory();
    cudaStream_t stream = allocator_->handle();
    void* data = nullptr;
    GF_RETURN_IF_ERROR(context_.Call("allocating GPU memory", [&] {
      return pool_ ? cudaMallocFromPoolAsync(&data, size, pool_.get(), stream)
                   : cudaMalloc(&data, size);
    }));
    auto memory = std::make_unique<CudaMemory>(data, size, [this, data, size, stream] {
      context_
          .Call("freeing GPU memory",
                [&] { return pool_ ? cudaFreeAsync(data, stream) : cudaFree(data); })
          .IgnoreError();
      // The pool shrinks only when a stream is synchronised.
      if (pool_ && size >= 64 * kMiB) allocator_->BlockUntilDone().IgnoreError();
    });
    if (clear) {
      GF_RETURN_IF_ERROR(
          context_.Call("clearing GPU memory", cudaMemsetAsync, data, 0, size, stream));
    }
    GF_RETURN_IF_ERROR(allocator_->BlockUntilDone());
    return memory;
  }

  template <typename Launch>
  std::shared_ptr<const Kernel> KernelOf(Launch launch) {
    return std::make_shared<CudaKernel>(
        [this, launch](const KernelArgs& args, cudaStream_t stream) {
          return context_.Call("a kernel launch", [&] { return launch(args, stream); });
        });
  }

  std::shared_ptr<const Kernel> MakeKernel(const FmaKernel& spec) {
    return KernelOf(spec.dtype == Dtype::kFloat32 ? LaunchFmaOn<float> : LaunchFmaOn<double>);
  }

  std::shared_ptr<const Kernel> MakeKernel(const BusyKernel& spec) {
    return KernelOf([spec](const KernelArgs& args, cudaStream_t stream) {
      return LaunchBusy(args.inputs[0], args.output, args.count,
                        absl::ToInt64Nanoseconds(spec.duration), stream);
    });
  }

  std::shared_ptr<const Kernel> MakeKernel(const CopyKernel& /*spec*/) {
    return KernelOf([](const KernelArgs& args, cudaStream_t stream) {
      return LaunchCopy(args.inputs[0], args.output, args.count, stream);
    });
  }

  std::shared_ptr<const Kernel> MakeKernel(const ChaseKernel& /*spec*/) {
    return KernelOf([](const KernelArgs& args, cudaStream_t stream) {
      return LaunchChase(args.inputs[0], args.output, args.count, stream);
    });
  }

  std::shared_ptr<const Kernel> MakeKernel(const ExpressionKernel& spec) {
    return runners_->loops.MakeKernel(spec.program);
  }

  absl::Status Describe(int ordinal, int driver_version) {
    constexpr char kWhat[] = "opening the GPU";
    cudaDeviceProp gpu{};
    GF_RETURN_IF_ERROR(context_.Call(kWhat, cudaGetDeviceProperties, &gpu, ordinal));
    GF_RETURN_IF_ERROR(DiagnoseArchitecture(gpu.name, gpu.major, gpu.minor));
    architecture_ = 10 * gpu.major + gpu.minor;
    can_pin_ = gpu.hostRegisterSupported != 0 && gpu.canUseHostPointerForRegisteredMem != 0;
    has_pools_ = gpu.memoryPoolsSupported != 0;
    size_t free = 0;
    size_t total = 0;
    GF_RETURN_IF_ERROR(context_.Call(kWhat, cudaMemGetInfo, &free, &total));
    std::array<char, 32> address{};
    GF_RETURN_IF_ERROR(
        context_.Call(kWhat, cudaDeviceGetPCIBusId, address.data(), address.size(), ordinal));
    info_ = {.backend = "cuda",
             .name = gpu.name,
             .ordinal = static_cast<uint32_t>(ordinal),
             .compute_capability = absl::StrCat(gpu.major, ".", gpu.minor),
             .cuda_driver_version = FormatCudaVersion(driver_version),
             .pci_address = absl::AsciiStrToLower(address.data()),
             .memory_bytes = total,
             .spare_memory_bytes = free / 10 * 9};
    numa_place_ = ReadNumaPlace(SysfsFolder());
    if (numa_place_) info_.numa_node = numa_place_->node;
    return absl::OkStatus();
  }

  // CUDA loads a kernel at its first launch, which can stall every stream. This also finds out at
  // start if the binary has no code for this GPU.
  absl::Status WarmUp() {
    GF_ASSIGN_OR_RETURN(const auto scratch, AllocateDevice(on_cuda::kSortWarmUpBytes));
    for (const Dtype dtype : {Dtype::kFloat32, Dtype::kFloat64}) {
      for (std::byte* data : {scratch->data(), scratch->data() + 8}) {  // aligned and not
        GF_RETURN_IF_ERROR(
            allocator_->Launch(*MakeKernel(FmaKernel{dtype}), {{data, data, data}, data, 1}));
      }
    }
    for (const auto& kernel :
         {MakeKernel(BusyKernel{}), MakeKernel(CopyKernel{}), MakeKernel(ChaseKernel{})})
      GF_RETURN_IF_ERROR(allocator_->Launch(*kernel, {{scratch->data()}, scratch->data(), 1}));
    cudaStream_t stream = allocator_->handle();
    GF_RETURN_IF_ERROR(runners_->loops.WarmUp(scratch->data(), stream));
    GF_RETURN_IF_ERROR(on_cuda::WarmUpScan(context_));
    GF_RETURN_IF_ERROR(on_cuda::WarmUpSort(context_, scratch->bytes(), stream));
    return allocator_->BlockUntilDone();
  }

  CudaContext context_;
  DeviceInfo info_;
  std::optional<NumaPlace> numa_place_;
  bool can_pin_ = false;
  bool has_pools_ = false;  // Many vGPUs have none.
  int architecture_ = 0;
  CudaOwner<cudaMemPool_t, cudaMemPoolDestroy> pool_{nullptr, {&context_}};
  std::optional<CudaRunners> runners_;
  std::unique_ptr<CudaStream> allocator_;  // shared by all threads, as CUDA allows
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal, bool use_memory_pool) {
  // Streams that share a hardware queue wait for each other, and the default is only 8 queues.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*replace=*/0);
  int driver_version = 0;
  int count = 0;
  cudaDriverGetVersion(&driver_version);
  const cudaError_t count_error = cudaGetDeviceCount(&count);
  GF_RETURN_IF_ERROR(DiagnoseDriver(driver_version, count_error, count, ordinal));
  auto device = std::make_unique<CudaDevice>(ordinal);
  GF_RETURN_IF_ERROR(device->Start(ordinal, driver_version, use_memory_pool));
  return device;
}

}  // namespace gpuferry::server
