#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "client/cpp/src/ops/bound_expression.h"

namespace gpuferry {

// One item of a map.
struct MapTask {
  // Calls of its own; a stream of many items; or a slot of the ring that it shares with others.
  enum class Path { kAlone, kStreamed, kPacked };

  BoundExpression bound;
  ArraySpec spec;  // of the result
  std::span<std::byte> result;
  std::unique_ptr<std::byte[]> memory;  // for it, if the user gave none
  bool has_0d = false;                  // Such an array may have become part of the expression.
  Path path = Path::kAlone;
  std::optional<absl::Status> outcome;
};

// Threads that take a map's tasks to one daemon, in order. It is used from one thread.
class MapWorkers {
 public:
  MapWorkers(DaemonConnection& daemon, CallContext& overall) : daemon_(daemon), overall_(overall) {}
  ~MapWorkers() { Stop(/*cancel=*/true); }

  // Fails, leaving the task alone, if a thread for it cannot start.
  absl::Status Submit(MapTask& task, size_t tasks_under_way);
  bool IsDone(const MapTask& task, bool wait);
  void Stop(bool cancel);
  // After Stop: false if the task may have spoilt its input, or the daemon may still be writing.
  bool CanRepeat(const MapTask& task) const;

 private:
  MapTask::Path ChoosePath(const MapTask& task);
  bool HasRing();
  void Serve(const std::stop_token& stop);
  // The next task, if it takes `path` and moves no more than `room` bytes.
  MapTask* TakeIf(MapTask::Path path, uint64_t room);
  // These take tasks in `taken` and may add more. They leave there those that they did not
  // complete.
  absl::Status RunPacked(CallContext& context, std::deque<MapTask*>& taken);
  absl::Status RunStreamed(CallContext& context, std::deque<MapTask*>& taken);
  // The task may be gone as soon as this returns.
  void Complete(MapTask& task, absl::Status status);

  DaemonConnection& daemon_;
  CallContext& overall_;
  std::stop_source cancel_;
  std::shared_ptr<ShmSession> shm_ = daemon_.shm();  // Settled before any task is packed.
  std::optional<absl::StatusOr<SharedSlotPool::Claim>> ring_;
  size_t most_threads_ = daemon_.max_streams();

  std::mutex mutex_;  // guards the queue, and the outcome of each task that has been in it
  std::condition_variable_any queued_;
  std::condition_variable finished_;
  std::deque<MapTask*> queue_;
  std::vector<std::jthread> threads_;
};

}  // namespace gpuferry
