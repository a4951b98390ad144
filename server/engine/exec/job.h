#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

#include "gpuferry/base/byte_reader.h"
#include "gpuferry/timing.h"
#include "server/engine/engine.h"
#include "server/engine/interrupt.h"

namespace gpuferry::server {

// Receives results in order, and must not block. `bytes` lie in `slot`; to use them after
// returning, copy them, or lend the slot and move it away.
using Sink = std::function<void(std::span<const std::byte> bytes, Slot& slot)>;

// An operand: `staged` bytes that have yet to reach the device, or else `resident` ones.
struct Source {
  size_t element_size = 0;
  ByteReader* staged = nullptr;
  const std::byte* resident = nullptr;
  bool on_host = false;  // of resident bytes
  bool shared = false;
};

// A result: it goes to the `sink` if there is one, or else to `resident` memory.
struct Target {
  size_t element_size = 0;
  const Sink* sink = nullptr;
  std::byte* resident = nullptr;
  bool on_host = false;  // of resident memory
  bool shared = false;
  bool reduces = false;  // The sink gets each step's partial results instead of its elements.
};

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
  struct Flight {
    Slot slot;
    std::span<const std::byte> result;
    const Sink* sink = nullptr;
    std::vector<std::function<void()>> actions;
  };

  absl::Status ComputeStep(const Kernel& kernel, std::span<Source> sources, Target& target,
                           uint64_t count, std::span<const uint64_t> scalars);
  absl::Status MakeRoom();
  absl::StatusOr<Slot> AcquireSlot();
  void Stage(ByteReader& from, std::byte* to, uint64_t size);
  absl::Status Push(const Step& step, Flight flight);
  absl::Status Retire();

  Engine& engine_;
  const Account& account_;
  const JobCounts::Open counted_;
  const Interrupt interrupt_;
  const Stopwatch watch_;
  Timing timing_;
  bool begun_ = false;  // whether the next step asks the interrupt
  std::vector<std::shared_ptr<const void>> held_;
  std::deque<Flight> flights_;
  Pipeline pipeline_;  // last, so that it drains before the slots and buffers go
};

}  // namespace gpuferry::server
