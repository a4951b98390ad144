#pragma once

// The seam between the engine and whatever computes. cuda/ and cpu/ implement it.
//
// A Device is thread-safe and must outlive everything it makes. A Stream or Event is used by one
// thread at a time. Only functions that allocate or compile, or have "Block" in their name, wait.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

#include "gpuferry/array.h"
#include "gpuferry/base/mapping.h"
#include "server/device/primitives.h"

namespace gpuferry::server {

// gpuferry.v1.PcieLink describes the fields.
struct PcieLink {
  uint32_t generation = 0;
  uint32_t width = 0;
  uint32_t max_generation = 0;
  uint32_t max_width = 0;
};

// gpuferry.v1.DeviceInfo describes most fields.
struct DeviceInfo {
  std::string backend;  // "cuda" or "cpu"
  std::string name;
  uint32_t ordinal = 0;
  std::string compute_capability;
  std::string cuda_driver_version;
  std::string pci_address;
  std::optional<uint32_t> numa_node;
  uint64_t memory_bytes = 0;
  uint64_t spare_memory_bytes = 0;  // what buffers can safely take, judged at start
};

// Owns memory that streams can reach. No queued work may still use it when it is destroyed.
class Memory {
 public:
  virtual ~Memory() = default;
  virtual std::span<std::byte> bytes() const = 0;
  std::byte* data() const { return bytes().data(); }
};

// out[i] = fma(inputs[0][i], inputs[1][i], inputs[2][i]).
struct FmaKernel {
  Dtype dtype;
};

// For benchmarks: out[i] = ~inputs[0][i] on bytes that are aligned to 16, and then idles until
// `duration` has passed since its start.
struct BusyKernel {
  absl::Duration duration;
};

// For benchmarks: out[i] = inputs[0][i] on bytes that are aligned to 16.
struct CopyKernel {};

// For benchmarks: follows a chain through the uint32 of inputs[0], each of which is the index of
// the next, for `count` reads from index 0 and past every cache. Writes the last to the output.
struct ChaseKernel {};

// Runs a program. One that reduces writes PartialsFor(args) values of its output type, for the
// caller to combine in order. Getting such a kernel compiles it, which is slow.
struct ExpressionKernel {
  const Program& program;
};

using KernelSpec = std::variant<FmaKernel, BusyKernel, CopyKernel, ChaseKernel, ExpressionKernel>;

// Pointers are to device or pinned memory and aligned to their element type. The output may equal
// an input, but not overlap it in part.
struct KernelArgs {
  absl::InlinedVector<const std::byte*, 4> inputs;
  std::byte* output = nullptr;
  uint64_t count = 0;
  bool over_link = false;             // a hint that some of the memory is the host's
  std::span<const uint64_t> scalars;  // read only during the launch call
};

// A few blocks fill the link, and use it better than many; they also leave the GPU free for others.
inline constexpr uint64_t kOverLinkBlocks = 32;
inline constexpr uint64_t kElementsPerPartial = 4096;

// It depends on nothing but the arguments, so that a sum is always grouped in the same way.
inline uint64_t PartialsFor(const KernelArgs& args) {
  return std::min(args.count / kElementsPerPartial + 1, args.over_link ? kOverLinkBlocks : 2048);
}

// Runs only on streams of the device that made it, and must outlive its launches.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // The most elements for one launch, which cannot be cancelled. A multiple of 16.
  uint64_t max_elements = 256 * kMiB;
  // Roughly, for each element.
  uint64_t operations = 1;
};

// A point in a stream. Recording it again moves it, without affecting earlier waits.
class Event {
 public:
  virtual ~Event() = default;
  virtual absl::StatusOr<bool> IsReached() = 0;
  virtual absl::Status BlockUntilReached() = 0;
  // Both events must have been reached.
  virtual absl::StatusOr<absl::Duration> Since(Event& start) = 0;
};

// A queue whose work runs in order, later. Empty copies and launches do nothing.
class Stream {
 public:
  virtual ~Stream() = default;
  // Between any two kinds of memory. The ranges must not overlap.
  virtual absl::Status Copy(std::byte* to, const std::byte* from, uint64_t size) = 0;
  virtual absl::Status Launch(const Kernel& kernel, const KernelArgs& args) = 0;
  // Unlike the others, this may wait: for room in the queue, or for a library to load.
  virtual absl::Status Run(const Primitive& primitive, Workbench& workbench) = 0;
  virtual absl::Status Record(Event& event) = 0;
  // Holds back this stream's later work until `event` is reached.
  virtual absl::Status WaitFor(Event& event) = 0;
  // Even after an error, no queued work touches memory any more.
  virtual absl::Status BlockUntilDone() = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual PcieLink ReadLink() const = 0;

  // UNAVAILABLE from the first error that only a new process can recover from. After any other
  // error the device stays usable.
  virtual absl::Status health() const = 0;

  // Both read as zero, and fail with RESOURCE_EXHAUSTED if there is not enough memory.
  virtual absl::StatusOr<std::unique_ptr<Memory>> AllocateDevice(uint64_t size) = 0;
  virtual absl::StatusOr<std::unique_ptr<Memory>> AllocatePinned(uint64_t size) = 0;
  // Device memory that may hold an earlier owner's bytes.
  virtual absl::StatusOr<std::unique_ptr<Memory>> AllocateUncleared(uint64_t size) = 0;
  // Makes existing host memory as good as that of AllocatePinned.
  virtual absl::StatusOr<std::unique_ptr<Memory>> Pin(Mapping mapping) = 0;

  virtual absl::StatusOr<std::unique_ptr<Stream>> CreateStream() = 0;
  // For heavy work. Even in the middle of its kernels, those of other streams get room first.
  virtual absl::StatusOr<std::unique_ptr<Stream>> CreateBackgroundStream() {
    return CreateStream();
  }
  virtual absl::StatusOr<std::unique_ptr<Event>> CreateEvent() = 0;
  virtual absl::StatusOr<std::shared_ptr<const Kernel>> GetKernel(const KernelSpec& spec) = 0;
};

}  // namespace gpuferry::server
