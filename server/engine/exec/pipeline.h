#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

#include "server/device/device.h"
#include "server/engine/memory/staging_pool.h"

namespace gpuferry::server {

enum Stage { kCopyIn, kKernel, kCopyOut, kStageCount };

// One chunk's way through the device. Any of the three stages may be empty.
struct Step {
  struct Copy {
    std::byte* to = nullptr;
    const std::byte* from = nullptr;
    uint64_t size = 0;
  };

  Copy in;
  const Kernel* kernel = nullptr;
  KernelArgs args;
  Copy out;
  bool heavy = false;  // Its kernel lets those of light work pass.
};

// Receives results in order, and must not block. `bytes` lie in `slot`; to use them after
// returning, copy them, or lend the slot and move it away.
using Sink = std::function<void(std::span<const std::byte> bytes, Slot& slot)>;

// What a step holds while it is in flight, and what is to happen after it.
struct Cargo {
  Slot slot;
  std::span<const std::byte> result;
  const Sink* sink = nullptr;
  std::vector<std::function<void()>> actions;
  std::shared_ptr<const Slot> adopted;  // that the inputs were received into
};

// When a stage ran and for how long, by device events.
struct StageTime {
  absl::Duration start;
  absl::Duration duration;
};
using StepTimes = std::array<StageTime, kStageCount>;

// A stream for each stage, and spare events.
struct Lane {
  absl::StatusOr<std::unique_ptr<Event>> Record(Device& device, Stream& stream);
  // For heavy kernels. It is made on first use.
  absl::StatusOr<Stream*> Background(Device& device);

  std::array<std::unique_ptr<Stream>, kStageCount> streams;
  std::unique_ptr<Stream> background;
  std::vector<std::unique_ptr<Event>> events;
};

// Keeps idle lanes, because making one costs more than a small call. Thread-safe.
class LanePool {
 public:
  explicit LanePool(Device& device) : device_(device) {}

  absl::StatusOr<std::unique_ptr<Lane>> Take();
  void Return(std::unique_ptr<Lane> lane);
  Device& device() const { return device_; }

 private:
  Device& device_;
  absl::Mutex mutex_;
  std::vector<std::unique_ptr<Lane>> idle_ ABSL_GUARDED_BY(mutex_);
};

// Runs steps with their stages overlapped: while one step's kernel runs, the next is copied in
// and the previous is copied out. Within a step the stages are ordered by events, never by a wait
// on the host. Steps in flight must not write memory that another of them uses.
//
// A step's memory must stay valid until it is popped or the pipeline is destroyed. After an error
// the pipeline can only be destroyed. For one thread.
class Pipeline {
 public:
  struct Landing {
    StepTimes times;
    Cargo cargo;
  };

  explicit Pipeline(LanePool& lanes) : lanes_(lanes) {}
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  // Waits for the steps in flight.
  ~Pipeline();

  // Queues a step, which must have at least one stage.
  absl::Status Push(const Step& step, Cargo cargo = {});
  Cargo& newest() { return flights_.back().cargo; }

  // These concern the oldest step in flight.
  absl::StatusOr<bool> CanPop();
  // Starts are measured from `origin`, and only if it is given.
  absl::StatusOr<Landing> BlockAndPop(Event* origin = nullptr);

  size_t in_flight() const { return flights_.size(); }

 private:
  struct Flight {
    Cargo cargo;
    std::array<std::unique_ptr<Event>, kStageCount> start;
    std::array<std::unique_ptr<Event>, kStageCount> end;
    Event* last = nullptr;
  };

  absl::Status Enqueue(Stage stage, const Step& step, Flight& flight);

  LanePool& lanes_;
  std::unique_ptr<Lane> lane_;
  std::deque<Flight> flights_;
};

}  // namespace gpuferry::server
