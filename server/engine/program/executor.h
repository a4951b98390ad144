#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

#include "server/engine/engine.h"
#include "server/engine/program/block_pool.h"
#include "server/engine/program/verdict.h"
#include "server/expr/graph/program_error.h"

namespace gpuferry::server {

// gpuferry.v1.PlanStep describes the fields.
struct PlanStep {
  std::string description;
  Position position;
  uint64_t bytes = 0;
  absl::Duration time;
};

// One session's stream on the device. It never waits between steps, but stays only a little ahead
// of the device, which bounds its memory and lets it stop soon. For one thread.
class Executor final : Workbench {
 public:
  static constexpr size_t kMaxExplainedSteps = 2048;

  static absl::StatusOr<std::unique_ptr<Executor>> Create(Engine& engine, Account& account);
  Executor(Engine& engine, Account& account, std::unique_ptr<Lane> lane);
  ~Executor();

  // With any contents.
  absl::StatusOr<std::shared_ptr<Storage>> Allocate(uint64_t size);

  // `work` is roughly the number of operations. `describe` is called only while explaining.
  absl::Status Run(const Primitive& primitive, double work, absl::FunctionRef<PlanStep()> describe);
  absl::Status Copy(std::byte* to, const std::byte* from, uint64_t size);
  // A copy that is a step of the plan.
  absl::Status RunCopy(std::byte* to, const std::byte* from, uint64_t size,
                       const Position& position);

  // Says that the kernels behind all verdicts so far have been queued, or never will be.
  absl::Status NoteVerdictsQueued();

  // Ends a batch of steps, and waits for all but the last few batches.
  absl::Status Mark();
  // Waits for all work, and settles its verdicts. Even after an error, none touches memory any
  // more.
  absl::Status Wait();
  // Also gives idle memory back to the daemon.
  absl::Status WaitAndRelease();

  void StartExplaining() { explained_.emplace(); }
  bool explaining() const { return explained_.has_value(); }
  // Waits, and gives the steps since StartExplaining.
  absl::StatusOr<std::vector<PlanStep>> StopExplaining();

  BlockPool& pool() { return pool_; }
  Verdicts& verdicts() { return verdicts_; }

  Interrupt interrupt;  // of the call that is using the session

 private:
  struct Batch {
    std::unique_ptr<Event> end;
    uint64_t verdicts;  // that it settles
  };
  struct TimedStep {
    PlanStep step;
    std::unique_ptr<Event> start, end;
  };

  absl::StatusOr<std::byte*> Scratch(uint64_t size) override;
  absl::Status Yield() override;
  absl::Status RunStep(absl::FunctionRef<absl::Status()> queue, double work,
                       absl::FunctionRef<PlanStep()> describe);
  absl::Status TakeTurnIfHeavy(double work);
  absl::Status TakeTurn();
  // Lets its work finish and gives its turn up, if that is over.
  absl::Status MakeWay();
  absl::Status QueueMark();
  absl::Status WaitUntilBatchesAtMost(size_t count);
  absl::StatusOr<std::unique_ptr<Event>> RecordEvent() {
    return lane_->Record(engine_.device(), *stream_);
  }

  Engine& engine_;
  Account& account_;
  GpuScheduler::Turn turn_;
  std::unique_ptr<Lane> lane_;
  Stream* stream_;  // the lane's background stream for heavy work; changed only between steps
  const double batch_work_;
  BlockPool pool_;
  Verdicts verdicts_;
  std::vector<std::shared_ptr<Storage>> scratch_;
  std::deque<Batch> batches_;
  bool unmarked_ = false;      // Work has been queued since the last mark.
  double work_ = 0;            // How much.
  double unawaited_work_ = 0;  // queued since the last Wait
  uint64_t verdicts_queued_ = 0;
  std::optional<std::vector<TimedStep>> explained_;
};

}  // namespace gpuferry::server
