#include "server/engine/program/executor.h"

#include "gpuferry/base/status_macros.h"

namespace gpuferry::server {
namespace {

// The operations that take some milliseconds.
constexpr double kGpuBatchWork = 8e9;
constexpr double kCpuBatchWork = 3e7;

}  // namespace

absl::StatusOr<std::unique_ptr<Executor>> Executor::Create(Engine& engine, Account& account) {
  GF_ASSIGN_OR_RETURN(std::unique_ptr<Lane> lane, engine.lanes().Take());
  return std::make_unique<Executor>(engine, account, std::move(lane));
}

Executor::Executor(Engine& engine, Account& account, std::unique_ptr<Lane> lane)
    : engine_(engine),
      account_(account),
      turn_(engine.gpu_scheduler(), account),
      lane_(std::move(lane)),
      stream_(lane_->streams[kKernel].get()),
      batch_work_(engine.device().info().backend == "cpu" ? kCpuBatchWork : kGpuBatchWork),
      pool_(engine.allocator(), account),
      verdicts_(engine.flag_pages()) {}

Executor::~Executor() {
  if (unmarked_ || !batches_.empty()) stream_->BlockUntilDone().IgnoreError();
  engine_.lanes().Return(std::move(lane_));
}

absl::StatusOr<std::shared_ptr<Storage>> Executor::Allocate(uint64_t size) {
  if (std::shared_ptr<Storage> reused = pool_.Reuse(size)) return reused;
  if (pool_.IsBloated()) GF_RETURN_IF_ERROR(WaitAndRelease());
  absl::StatusOr<std::shared_ptr<Storage>> storage = pool_.Allocate(size);
  if (!absl::IsResourceExhausted(storage.status()) || pool_.IsEmpty()) return storage;
  GF_RETURN_IF_ERROR(WaitAndRelease());
  return pool_.Allocate(size);
}

absl::Status Executor::Run(const Primitive& primitive, double work,
                           absl::FunctionRef<PlanStep()> describe) {
  return RunStep([&] { return stream_->Run(primitive, *this); }, work, describe);
}

absl::Status Executor::RunCopy(std::byte* to, const std::byte* from, uint64_t size,
                               const Position& position) {
  return RunStep([&] { return stream_->Copy(to, from, size); }, 2 * static_cast<double>(size),
                 [&] { return PlanStep{"copy", position, 2 * size}; });
}

absl::Status Executor::RunStep(absl::FunctionRef<absl::Status()> queue, double work,
                               absl::FunctionRef<PlanStep()> describe) {
  GF_RETURN_IF_ERROR(TakeTurnIfHeavy(work));
  const GpuScheduler::Turn::Working working(turn_);
  const bool timed = explained_ && explained_->size() < kMaxExplainedSteps;
  TimedStep step;
  if (timed) {
    GF_ASSIGN_OR_RETURN(step.start, RecordEvent());
  }
  unmarked_ = true;
  const absl::Status status = queue();
  unmarked_ = true;  // It may have queued more since it yielded.
  scratch_.clear();
  GF_RETURN_IF_ERROR(status);
  if (timed) {
    GF_ASSIGN_OR_RETURN(step.end, RecordEvent());
    step.step = describe();
    explained_->push_back(std::move(step));
  }
  work_ += work;
  if (work_ < batch_work_) return absl::OkStatus();
  GF_RETURN_IF_ERROR(Mark());
  return interrupt();
}

absl::Status Executor::NoteVerdictsQueued() {
  verdicts_queued_ = verdicts_.made();
  return verdicts_.IsShortOfFlags() ? Wait() : absl::OkStatus();
}

absl::Status Executor::Copy(std::byte* to, const std::byte* from, uint64_t size) {
  GF_RETURN_IF_ERROR(TakeTurnIfHeavy(GpuScheduler::kLinkByteWork * static_cast<double>(size)));
  const GpuScheduler::Turn::Working working(turn_);
  unmarked_ = true;
  work_ += static_cast<double>(size);
  return stream_->Copy(to, from, size);
}

absl::StatusOr<std::byte*> Executor::Scratch(uint64_t size) {
  unmarked_ = true;
  GF_ASSIGN_OR_RETURN(std::shared_ptr<Storage> storage, Allocate(size));
  return scratch_.emplace_back(std::move(storage))->data;
}

absl::Status Executor::Yield() {
  unmarked_ = true;
  GF_RETURN_IF_ERROR(QueueMark());
  GF_RETURN_IF_ERROR(WaitUntilBatchesAtMost(1));
  GF_RETURN_IF_ERROR(MakeWay());
  GF_RETURN_IF_ERROR(TakeTurn());
  return interrupt();
}

absl::Status Executor::Mark() {
  GF_RETURN_IF_ERROR(QueueMark());
  GF_RETURN_IF_ERROR(WaitUntilBatchesAtMost(2));
  return MakeWay();
}

absl::Status Executor::TakeTurnIfHeavy(double work) {
  unawaited_work_ += work;
  if (!turn_.held() && !turn_.IsNeededFor(unawaited_work_)) {
    if (!unmarked_ && batches_.empty()) stream_ = lane_->streams[kKernel].get();
    return absl::OkStatus();
  }
  GF_RETURN_IF_ERROR(TakeTurn());
  GF_ASSIGN_OR_RETURN(Stream* const background, lane_->Background(engine_.device()));
  if (stream_ != background && (unmarked_ || !batches_.empty())) {
    GF_ASSIGN_OR_RETURN(std::unique_ptr<Event> so_far, RecordEvent());
    GF_RETURN_IF_ERROR(background->WaitFor(*so_far));
    lane_->events.push_back(std::move(so_far));
  }
  stream_ = background;
  return absl::OkStatus();
}

absl::Status Executor::TakeTurn() {
  return turn_.held() ? absl::OkStatus() : turn_.Take(interrupt);
}

absl::Status Executor::MakeWay() {
  if (!turn_.held() || !turn_.IsOver()) return absl::OkStatus();
  GF_RETURN_IF_ERROR(WaitUntilBatchesAtMost(0));
  turn_.Release();
  return absl::OkStatus();
}

absl::Status Executor::Wait() {
  const Stopwatch watch;
  absl::Status status = QueueMark();
  if (status.ok()) status = WaitUntilBatchesAtMost(0);
  if (!status.ok()) stream_->BlockUntilDone().IgnoreError();
  if (std::exchange(unawaited_work_, 0) > 0 && !turn_.held()) account_.AddGpuTime(watch.elapsed());
  turn_.Release();
  verdicts_.Settle(verdicts_queued_);
  return status;
}

absl::Status Executor::WaitAndRelease() {
  absl::Status status = Wait();
  pool_.ReleaseAll();
  return status;
}

absl::Status Executor::QueueMark() {
  if (!unmarked_) return absl::OkStatus();
  GF_ASSIGN_OR_RETURN(std::unique_ptr<Event> end, RecordEvent());
  batches_.push_back({std::move(end), verdicts_queued_});
  pool_.OnMarkQueued();
  unmarked_ = false;
  work_ = 0;
  return absl::OkStatus();
}

absl::Status Executor::WaitUntilBatchesAtMost(size_t count) {
  const GpuScheduler::Turn::Working working(turn_);
  for (; batches_.size() > count; batches_.pop_front()) {
    Batch& oldest = batches_.front();
    GF_RETURN_IF_ERROR(oldest.end->BlockUntilReached());
    verdicts_.Settle(oldest.verdicts);
    pool_.OnMarkReached();
    lane_->events.push_back(std::move(oldest.end));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<PlanStep>> Executor::StopExplaining() {
  std::vector<TimedStep> timed = *std::exchange(explained_, std::nullopt);
  GF_RETURN_IF_ERROR(Wait());
  std::vector<PlanStep> steps;
  for (TimedStep& one : timed) {
    GF_ASSIGN_OR_RETURN(one.step.time, one.end->Since(*one.start));
    steps.push_back(std::move(one.step));
  }
  return steps;
}

}  // namespace gpuferry::server
