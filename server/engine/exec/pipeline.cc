#include "server/engine/exec/pipeline.h"

#include "gpuferry/base/status_macros.h"

namespace gpuferry::server {
namespace {

constexpr size_t kMaxIdleLanes = 256;

}  // namespace

absl::StatusOr<std::unique_ptr<Event>> Lane::Record(Device& device, Stream& stream) {
  std::unique_ptr<Event> event;
  if (events.empty()) {
    GF_ASSIGN_OR_RETURN(event, device.CreateEvent());
  } else {
    event = std::move(events.back());
    events.pop_back();
  }
  GF_RETURN_IF_ERROR(stream.Record(*event));
  return event;
}

absl::StatusOr<Stream*> Lane::Background(Device& device) {
  if (!background) {
    GF_ASSIGN_OR_RETURN(background, device.CreateBackgroundStream());
  }
  return background.get();
}

absl::StatusOr<std::unique_ptr<Lane>> LanePool::Take() {
  if (const absl::MutexLock lock(mutex_); !idle_.empty()) {
    std::unique_ptr<Lane> lane = std::move(idle_.back());
    idle_.pop_back();
    return lane;
  }
  auto lane = std::make_unique<Lane>();
  for (std::unique_ptr<Stream>& stream : lane->streams) {
    GF_ASSIGN_OR_RETURN(stream, device_.CreateStream());
  }
  return lane;
}

void LanePool::Return(std::unique_ptr<Lane> lane) {
  const absl::MutexLock lock(mutex_);
  if (idle_.size() < kMaxIdleLanes) idle_.push_back(std::move(lane));
}

Pipeline::~Pipeline() {
  if (!lane_) return;
  // A step that failed halfway is still in `flights_`, so its queued stages are waited for too.
  if (!flights_.empty()) {
    for (const auto& stream : lane_->streams) stream->BlockUntilDone().IgnoreError();
    if (lane_->background) lane_->background->BlockUntilDone().IgnoreError();
  }
  lanes_.Return(std::move(lane_));
}

absl::Status Pipeline::Push(const Step& step, Cargo cargo) {
  if (!lane_) {
    GF_ASSIGN_OR_RETURN(lane_, lanes_.Take());
  }
  Flight& flight = flights_.emplace_back(std::move(cargo));
  if (step.in.size > 0) GF_RETURN_IF_ERROR(Enqueue(kCopyIn, step, flight));
  if (step.kernel != nullptr) GF_RETURN_IF_ERROR(Enqueue(kKernel, step, flight));
  if (step.out.size > 0) GF_RETURN_IF_ERROR(Enqueue(kCopyOut, step, flight));
  return absl::OkStatus();
}

absl::Status Pipeline::Enqueue(Stage stage, const Step& step, Flight& flight) {
  GF_ASSIGN_OR_RETURN(Stream* const chosen, stage == kKernel && step.heavy
                                                ? lane_->Background(lanes_.device())
                                                : lane_->streams[stage].get());
  Stream& stream = *chosen;
  if (flight.last != nullptr) GF_RETURN_IF_ERROR(stream.WaitFor(*flight.last));
  GF_ASSIGN_OR_RETURN(flight.start[stage], lane_->Record(lanes_.device(), stream));
  const Step::Copy& copy = stage == kCopyIn ? step.in : step.out;
  GF_RETURN_IF_ERROR(stage == kKernel ? stream.Launch(*step.kernel, step.args)
                                      : stream.Copy(copy.to, copy.from, copy.size));
  GF_ASSIGN_OR_RETURN(flight.end[stage], lane_->Record(lanes_.device(), stream));
  flight.last = flight.end[stage].get();
  return absl::OkStatus();
}

absl::StatusOr<bool> Pipeline::CanPop() { return flights_.front().last->IsReached(); }

absl::StatusOr<Pipeline::Landing> Pipeline::BlockAndPop(Event* origin) {
  Flight& flight = flights_.front();
  GF_RETURN_IF_ERROR(flight.last->BlockUntilReached());
  StepTimes times;
  for (int stage = 0; stage < kStageCount; ++stage) {
    if (!flight.start[stage]) continue;
    GF_ASSIGN_OR_RETURN(times[stage].duration, flight.end[stage]->Since(*flight.start[stage]));
    if (origin != nullptr) {
      GF_ASSIGN_OR_RETURN(times[stage].start, flight.start[stage]->Since(*origin));
    }
    lane_->events.push_back(std::move(flight.start[stage]));
    lane_->events.push_back(std::move(flight.end[stage]));
  }
  Landing landing = {times, std::move(flight.cargo)};
  flights_.pop_front();
  return landing;
}

}  // namespace gpuferry::server
