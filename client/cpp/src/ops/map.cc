#include "client/cpp/src/ops/map_workers.h"
#include "gpuferry/base/text.h"
#include "gpuferry/client.h"

namespace gpuferry {
namespace {

// Well over what the connections hold, so that none runs dry behind a slow one.
constexpr size_t kWindowItems = 1024;
constexpr uint64_t kWindowBytes = 512 * kMiB;

// Checks a map's items, and makes a task of each.
class TaskMaker {
 public:
  explicit TaskMaker(BoundExpression fixed) : fixed_(std::move(fixed)) {}

  // Only for the first item does it ask the daemon.
  absl::Status Make(const Item& item, DaemonConnection& daemon, const CallOptions& options,
                    MapTask& task) {
    task.bound = fixed_;
    GF_RETURN_IF_ERROR(task.bound.Add(item.arrays));
    std::string signature;
    for (const Argument& argument : item.arrays) {
      const std::string name = Quote(argument.name);
      const auto* input = std::get_if<Input>(&argument.value);
      if (input == nullptr || input->in_daemon)
        return absl::InvalidArgumentError(name + " must be an array in this process's memory");
      absl::StrAppend(&signature, signature.empty() ? "" : ", ", name, " of ",
                      NameOf(input->spec.dtype));
      task.has_0d |= input->spec.shape.empty();
    }
    if (signature.empty()) return absl::InvalidArgumentError("it has no array");
    if (signature_.empty()) {
      GF_ASSIGN_OR_RETURN(type_, task.bound.Check(daemon, options));
      signature_ = signature;
    }
    if (signature == signature_) return PlaceResult(item, task);
    return absl::InvalidArgumentError(
        absl::StrCat("it has ", signature, ", but the first had ", signature_));
  }

 private:
  absl::Status PlaceResult(const Item& item, MapTask& task) const {
    task.spec = {type_.spec.dtype, type_.reduces ? Shape() : task.bound.operands.shape()};
    GF_ASSIGN_OR_RETURN(const uint64_t size, task.spec.SizeBytes());
    if (!item.out) task.memory = std::make_unique_for_overwrite<std::byte[]>(size);
    const Output out = item.out ? *item.out : Output(task.spec, std::span(task.memory.get(), size));
    if (out.in_daemon || out.spec.dtype != task.spec.dtype || out.bytes.size() != size) {
      return absl::InvalidArgumentError(
          absl::StrCat("its output must be ", task.spec.ToString(), " in this process's memory"));
    }
    task.result = out.bytes;
    return type_.reduces ? absl::OkStatus() : task.bound.SetOutput(out);
  }

  const BoundExpression fixed_;
  std::string signature_;  // of the first item
  ResultType type_;
};

// Keeps a window of items under way and delivers their results, on the caller's thread. The window
// outlasts an attempt, so the next one takes up what is not done.
class Mapper {
 public:
  Mapper(BoundExpression fixed, const ItemSource& next, const ItemSink& deliver)
      : maker_(std::move(fixed)), next_(next), deliver_(deliver) {}

  absl::Status Attempt(DaemonConnection& daemon, CallContext& context) {
    const uint64_t before = delivered_;
    MapWorkers workers(daemon, context);
    const absl::Status status = Run(daemon, context, workers);
    workers.Stop(/*cancel=*/!status.ok());  // After a success, their last calls bring the timing.
    if (delivered_ > before) context.retry = CallContext::Retry::kAfresh;
    for (const MapTask& task : window_) {
      if (!Succeeded(task) && !workers.CanRepeat(task)) context.retry = CallContext::Retry::kNever;
    }
    return Place(status);
  }

  // An error of the user's own, which says nothing about the daemon.
  absl::Status refusal() const { return Place(refusal_); }

 private:
  static bool Succeeded(const MapTask& task) { return task.outcome && task.outcome->ok(); }
  absl::Status Place(const absl::Status& status) const {
    return Annotate(status, absl::StrCat("item ", delivered_));
  }
  absl::Status Refuse(absl::Status why) {
    refusal_ = std::move(why);
    return refusal_.ok() ? absl::OkStatus() : absl::AbortedError("");
  }

  absl::Status Run(DaemonConnection& daemon, CallContext& context, MapWorkers& workers) {
    for (MapTask& task : window_) {
      if (!Succeeded(task)) GF_RETURN_IF_ERROR(workers.Submit(task, window_.size()));
    }
    while (!end_ || !window_.empty()) {
      GF_RETURN_IF_ERROR(context.Check());
      const bool room = !end_ && window_.size() < kWindowItems && window_bytes_ < kWindowBytes;
      if (!window_.empty() && workers.IsDone(window_.front(), /*wait=*/!room)) {
        const MapTask& task = window_.front();
        GF_RETURN_IF_ERROR(*task.outcome);
        GF_RETURN_IF_ERROR(Refuse(deliver_({delivered_, task.spec, task.result})));
        window_bytes_ -= task.bound.operands.host_bytes();
        window_.pop_front();
        ++delivered_;
      } else if (room) {
        GF_RETURN_IF_ERROR(Admit(daemon, context, workers));
      }
    }
    return Refuse(*end_);
  }

  // Fails only if the daemon did not answer; any other error waits for the earlier results.
  absl::Status Admit(DaemonConnection& daemon, CallContext& context, MapWorkers& workers) {
    if (!item_) {
      absl::StatusOr<std::optional<Item>> next = next_();
      if (!next.ok() || !*next) end_ = next.status();
      if (end_) return absl::OkStatus();
      item_ = *std::move(next);
    }
    MapTask& task = window_.emplace_back();
    absl::Status status = maker_.Make(*item_, daemon, context.limits(), task);
    if (status.ok()) status = workers.Submit(task, window_.size());
    if (status.ok()) {
      window_bytes_ += task.bound.operands.host_bytes();
      item_.reset();
      return status;
    }
    window_.pop_back();
    if (absl::IsUnavailable(status)) return status;
    end_ = status;
    return absl::OkStatus();
  }

  TaskMaker maker_;
  const ItemSource& next_;
  const ItemSink& deliver_;
  std::optional<Item> item_;         // taken, but not yet a task
  std::optional<absl::Status> end_;  // why no more items follow
  absl::Status refusal_;
  std::deque<MapTask> window_;
  uint64_t window_bytes_ = 0;
  uint64_t delivered_ = 0;
};

}  // namespace

absl::Status Client::Map(const std::string& expression, const Arguments& fixed,
                         const ItemSource& next, const ItemSink& deliver,
                         const CallOptions& options) const {
  GF_ASSIGN_OR_RETURN(BoundExpression bound, BoundExpression::Bind(expression, fixed));
  if (!std::ranges::all_of(bound.operands.all, &Operand::in_buffer))
    GF_RETURN_IF_ERROR(bound.Broadcast());
  for (const Operand& array : bound.operands.all) {
    if (!array.in_buffer())
      return absl::InvalidArgumentError(Quote(array.name) +
                                        " is used by every item, so upload it first");
  }
  Mapper mapper(bound, next, deliver);
  absl::Status status =
      router_->Run(bound.hints(), options, std::bind_front(&Mapper::Attempt, &mapper));
  GF_RETURN_IF_ERROR(mapper.refusal());
  return status;
}

}  // namespace gpuferry
