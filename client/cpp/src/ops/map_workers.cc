#include "client/cpp/src/ops/map_workers.h"

#include <system_error>

#include "client/cpp/src/ops/compute.h"
#include "gpuferry/wire/conversions.h"

namespace gpuferry {
namespace {

using Path = MapTask::Path;

// A larger item is worth striping by itself.
constexpr uint64_t kMaxSoloBytes = 32 * kMiB;
// Each array of a pack is padded a little.
constexpr uint64_t kMaxPackBytes = SharedSlotPool::kSlotBytes - 8 * kKiB;

uint64_t BytesOf(const MapTask& task) { return task.bound.operands.host_bytes(); }

absl::Status Store(const MapTask& task, const Number& number) {
  if (number.dtype() != task.spec.dtype)
    return absl::DataLossError("the daemon sent another dtype");
  std::ranges::copy(number.bytes(), task.result.begin());
  return absl::OkStatus();
}

absl::Status StorePartial(const MapTask& task, const v1::StreamEvaluateResponse& response) {
  if (!response.has_partial()) return absl::DataLossError("the daemon sent no reduction");
  GF_ASSIGN_OR_RETURN(const Partial partial, FromProto(response.partial()));
  GF_ASSIGN_OR_RETURN(const Number number, partial.Finish());
  return Store(task, number);
}

// Lays each array of the tasks end to end in `room`, and gives the expression on those.
BoundExpression Pack(const std::deque<MapTask*>& tasks, std::span<std::byte> room) {
  uint64_t count = 0;
  for (const MapTask* task : tasks) count += task->bound.operands.count();
  BoundExpression packed = tasks[0]->bound;
  for (size_t i = 0; i < packed.operands.all.size(); ++i) {
    Operand& array = packed.operands.all[i];
    array.spec.shape = {count};
    array.memory = room.first(count * array.element_size());
    room = room.subspan((array.memory.size() + 255) / 256 * 256);
    if (&array == packed.operands.out()) break;
    for (auto next = array.memory.begin(); const MapTask* task : tasks) {
      const std::span from = task->bound.operands.all[i].memory;
      next = std::copy_n(from.begin(), from.size(), next);
    }
  }
  return packed;
}

}  // namespace

absl::Status MapWorkers::Submit(MapTask& task, size_t tasks_under_way) try {
  task.path = ChoosePath(task);
  if (threads_.size() < std::min(most_threads_, tasks_under_way))
    threads_.emplace_back(std::bind_front(&MapWorkers::Serve, this));
  const std::lock_guard lock(mutex_);
  task.outcome.reset();
  queue_.push_back(&task);
  queued_.notify_one();
  return absl::OkStatus();
} catch (const std::system_error& error) {
  return absl::ResourceExhaustedError(absl::StrCat("cannot start a thread: ", error.what()));
}

bool MapWorkers::IsDone(const MapTask& task, bool wait) {
  std::unique_lock lock(mutex_);
  const auto done = [&] { return task.outcome.has_value(); };
  return wait ? finished_.wait_for(lock, std::chrono::milliseconds(20), done) : done();
}

void MapWorkers::Stop(bool cancel) {
  if (cancel) cancel_.request_stop();
  threads_.clear();
}

bool MapWorkers::CanRepeat(const MapTask& task) const {
  RoutingHints hints = task.bound.hints();
  hints.output = task.result;  // A reduction's expression has none.
  return !hints.InPlace() && !(shm_ && shm_->Find(task.result));
}

Path MapWorkers::ChoosePath(const MapTask& task) {
  const Operands& operands = task.bound.operands;
  const uint64_t bytes = BytesOf(task);
  const auto overlapped = [&](const Operand& array) {
    return OverlapInPart(array.memory, operands.out_memory());
  };
  // An empty item goes alone so that a failure there disturbs no stream.
  if (task.has_0d || bytes == 0 || bytes > kMaxSoloBytes ||
      std::ranges::any_of(operands.all, overlapped))
    return Path::kAlone;
  if (!daemon_.PrefersRing(bytes)) return Path::kStreamed;
  if (!HasRing()) return daemon_.transport() == Transport::kShared ? Path::kAlone : Path::kStreamed;
  const auto ordinary = [&](const Operand& array) {
    return !array.in_buffer() && !shm_->Find(array.memory);
  };
  const bool packs =
      operands.has_out && bytes <= kMaxPackBytes && std::ranges::all_of(operands.all, ordinary);
  return packs ? Path::kPacked : Path::kAlone;
}

bool MapWorkers::HasRing() {
  if (ring_) return ring_->ok();
  const auto opened = daemon_.OpenShm(overall_.limits());
  if (opened.ok()) shm_ = *opened;
  ring_.emplace(opened.ok() ? daemon_.ClaimRing(*shm_, overall_) : opened.status());
  if (ring_->ok()) most_threads_ = std::max(shm_->slots().threads(), 2);
  if (!ring_->ok()) overall_.SetTransport("grpc", std::string(ring_->status().message()));
  return ring_->ok();
}

void MapWorkers::Serve(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    if (!queued_.wait(lock, stop, [this] { return !queue_.empty(); }) || stop.stop_requested())
      return;
    MapTask& first = *queue_.front();
    queue_.pop_front();
    lock.unlock();
    Report report;
    const CallOptions options = {overall_.limits().deadline, cancel_.get_token(), nullptr, &report};
    CallContext context(options, 0, /*solo=*/BytesOf(first) <= kMaxSoloBytes);
    std::deque<MapTask*> taken = {&first};
    const absl::Status status = context.Run([&] {
      if (first.path == Path::kStreamed) return RunStreamed(context, taken);
      if (first.path == Path::kPacked) return shm_->Explain(RunPacked(context, taken));
      GF_ASSIGN_OR_RETURN(const auto number, Compute(daemon_, context, first.bound));
      return number ? Store(first, *number) : absl::OkStatus();
    });
    for (MapTask* task : taken) Complete(*task, status);
    if (report.calls > 0) overall_.AddTiming(ToProto(report.timing));
    if (report.transport != "grpc" || !report.fallback_reason.empty())
      overall_.SetTransport(report.transport, report.fallback_reason);
    if (report.calls > 0) overall_.SetCarrier(report.carrier, report.carrier_reason);
  }
}

MapTask* MapWorkers::TakeIf(Path path, uint64_t room) {
  const std::lock_guard lock(mutex_);
  if (queue_.empty() || queue_[0]->path != path || BytesOf(*queue_[0]) > room) return nullptr;
  MapTask* task = queue_.front();
  queue_.pop_front();
  return task;
}

absl::Status MapWorkers::RunPacked(CallContext& context, std::deque<MapTask*>& taken) {
  uint64_t room = kMaxPackBytes - BytesOf(*taken[0]);
  while (MapTask* task = TakeIf(Path::kPacked, room)) room -= BytesOf(*taken.emplace_back(task));
  return shm_->slots().WithSlot(context, [&](SharedRegion& slot) {
    const Stopwatch filling;
    const BoundExpression packed = Pack(taken, slot.mapping.bytes());
    context.AddStaging(filling.elapsed());
    GF_RETURN_IF_ERROR(Compute(daemon_, context, packed).status());
    const Stopwatch emptying;
    ByteReader results(packed.operands.out_memory());
    for (const MapTask* task : taken) results.Read(task->result);
    context.AddStaging(emptying.elapsed());
    context.SetTransport("ring");
    return absl::OkStatus();
  });
}

// Goes on for as long as tasks are waiting. It never waits for one, so a slow caller cannot stall
// the call.
absl::Status MapWorkers::RunStreamed(CallContext& context, std::deque<MapTask*>& taken) {
  const BoundExpression& bound = taken[0]->bound;
  const Operands* first = &bound.operands;
  const auto next = [&]() -> const Operands* {
    if (first != nullptr) return std::exchange(first, nullptr);
    MapTask* task = TakeIf(Path::kStreamed, kMaxSoloBytes);
    return task == nullptr ? nullptr : &taken.emplace_back(task)->bound.operands;
  };
  const auto done = [&](const v1::StreamEvaluateResponse& response) {
    MapTask& task = *taken.front();
    taken.pop_front();
    Complete(task, task.bound.operands.has_out ? absl::OkStatus() : StorePartial(task, response));
  };
  auto stream = ItemStream(bound, first->Part(0, first->count()));
  return stream.Run(daemon_.carrier(), context, /*changes_buffer=*/false, next, done);
}

void MapWorkers::Complete(MapTask& task, absl::Status status) {
  const std::lock_guard lock(mutex_);
  task.outcome = std::move(status);
  finished_.notify_one();
}

}  // namespace gpuferry
