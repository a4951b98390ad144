#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

#include "gpuferry/base/byte_reader.h"
#include "gpuferry/timing.h"
#include "server/engine/engine.h"
#include "server/engine/interrupt.h"

namespace gpuferry::server {

// An operand: `staged` bytes that have yet to reach the device, or else `resident` ones.
struct Source {
  size_t element_size = 0;
  ByteReader* staged = nullptr;
  const std::byte* resident = nullptr;
  bool on_host = false;  // of resident bytes
  bool shared = false;
};

// The elements of a result go to a sink.
struct ToSink {
  size_t element_size = 0;
  const Sink* sink = nullptr;
};

// They stay in a buffer.
struct ToMemory {
  size_t element_size = 0;
  std::byte* next = nullptr;
  bool on_host = false;
  bool shared = false;
};

// They are reduced, and a sink gets each step's partial results.
struct ToPartials {
  static constexpr size_t kPartialBytes = 8;

  const Sink* sink = nullptr;
};

using Target = std::variant<ToSink, ToMemory, ToPartials>;

// One call's work on the device. It cuts copies and kernels into steps that fit a slot and keeps
// a few in flight, so its functions return before the work is done; staged input is consumed at
// once, though. Steps are not ordered among themselves: Drain between two that depend.
//
// Drain before waiting for a client, so that a stalled client holds no slot. After an error the
// job can only be destroyed, which waits for the device. For one thread.
class Job {
 public:
  explicit Job(const Caller& caller);

  // Keeps a buffer or kernel alive until the device has finished with it.
  template <typename T>
  T& Hold(const std::shared_ptr<T>& owner) {
    held_.push_back(owner);
    return *owner;
  }
  absl::StatusOr<const Buffer*> Open(std::string_view buffer_id);
  absl::StatusOr<const Kernel*> GetKernel(const KernelSpec& spec);
  // From the cache.
  absl::StatusOr<const Kernel*> GetKernel(const Program& program);

  // Input that lies in `filled`, a lent slot, then goes to the device from there. The slot is kept
  // only by the steps that read it.
  void Adopt(const std::shared_ptr<const Slot>& filled) { adopted_ = filled; }

  absl::Status CopyIn(ByteReader& from, std::byte* to);
  absl::Status CopyOut(const std::byte* from, uint64_t size, const Sink& sink);
  // Between buffers. `outward` says that it goes from the device to the host.
  absl::Status Copy(Step::Copy copy, bool outward);

  // Runs `kernel` on the next `count` elements, and advances the sources and the target.
  absl::Status Compute(const Kernel& kernel, std::span<Source> sources, Target& target,
                       uint64_t count, std::span<const uint64_t> scalars = {});

  // Calls `action`, which must not block, once the work so far has reached its sink.
  void Then(std::function<void()> action);

  // Waits until all work so far is done and has reached its sink.
  absl::Status Drain();

  Timing timing() const;

 protected:
  void AddWait(absl::Duration time) { timing_.wait += time; }

 private:
  absl::Status ComputeStep(const Kernel& kernel, std::span<Source> sources, Target& target,
                           uint64_t count, std::span<const uint64_t> scalars);
  // The adopted slot, if all that is left of `from` lies in it.
  std::shared_ptr<const Slot> SlotHolding(const ByteReader& from) const;
  // Likewise, if each staged source lies there, aligned, and has just `count` elements left.
  std::shared_ptr<const Slot> SlotHolding(std::span<const Source> sources, uint64_t count) const;
  absl::Status TakeTurnIfHeavy(double work);
  absl::Status MakeRoom();
  absl::StatusOr<Slot> AcquireSlot();
  void Stage(ByteReader& from, std::byte* to, uint64_t size);
  absl::Status Retire();

  Engine& engine_;
  Account& account_;
  const JobCounts::Open counted_;
  const Interrupt interrupt_;
  const Stopwatch watch_;
  Timing timing_;
  bool begun_ = false;  // whether the next step asks the interrupt
  std::vector<std::shared_ptr<const void>> held_;
  std::weak_ptr<const Slot> adopted_;
  GpuScheduler::Turn turn_;
  Pipeline pipeline_;  // last, so that it drains before the buffers go
};

}  // namespace gpuferry::server
