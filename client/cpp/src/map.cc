// Client::Map. The caller's thread keeps a window of items, and workers take them in order.

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <ranges>
#include <system_error>
#include <thread>

#include "absl/strings/str_cat.h"

#include "client/cpp/src/item_stream.h"
#include "client/cpp/src/local_work.h"
#include "client/cpp/src/packing.h"
#include "gpuferry/base/text.h"
#include "gpuferry/client.h"
#include "gpuferry/wire/conversions.h"

namespace gpuferry {
namespace {

// Well over what the connections hold, so that none runs dry behind a slow one.
constexpr size_t kWindowItems = 1024;
constexpr uint64_t kWindowBytes = 512 * kMiB;
// A larger item is worth striping by itself.
constexpr uint64_t kMaxSoloBytes = 32 * kMiB;

struct Task {
  bool has_item = false;  // If not, it stands for the failure to get one.
  bool queued = false;
  Item item;
  Formula formula;
  ArraySpec spec;  // of the result
  std::unique_ptr<std::byte[]> memory;
  std::optional<StreamItem> streamed;  // absent if it takes calls of its own
  bool packable = false;
  uint64_t bytes = 0;
  std::optional<absl::Status> outcome;
};

// Where a map stands, so that another Mapper can take it up.
struct Progress {
  uint64_t delivered = 0;
  std::deque<Item> taken_back;
  std::optional<absl::Status> end;  // how the user's items ended
};

class Mapper {
 public:
  Mapper(Session& session, Formula fixed, const CallOptions& options, Progress& progress)
      : session_(session),
        progress_(progress),
        fixed_(std::move(fixed)),
        overall_(options),
        limits_{options.deadline, stop_.get_token()} {}

  ~Mapper() {
    stop_.request_stop();
    workers_.clear();
  }

  absl::Status Run(const ItemSource& next, const ItemSink& deliver) {
    bool ended = false;
    for (uint64_t& index = progress_.delivered; !ended || !window_.empty();) {
      const auto fail = [&](const absl::Status& status) {
        return Annotate(status, absl::StrCat("item ", index));
      };
      GF_RETURN_IF_ERROR(fail(overall_.Check()));
      const bool room = !ended && window_.size() < kWindowItems && window_bytes_ < kWindowBytes;
      if (!window_.empty() && FirstIsDone(/*wait=*/!room)) {
        const Task& task = window_.front();
        blames_daemon_ = task.has_item && !task.outcome->ok();
        GF_RETURN_IF_ERROR(fail(*task.outcome));
        GF_RETURN_IF_ERROR(fail(deliver({index, task.spec, task.item.out->bytes})));
        window_bytes_ -= task.bytes;
        window_.pop_front();
        ++index;
      } else if (room) {
        ended = !Admit(Next(next));
      }
    }
    workers_.clear();  // Their last calls bring the timing.
    return overall_.Finish(absl::OkStatus());
  }

  // Whether Run ended because the work on an item failed.
  bool BlamesDaemon() const { return blames_daemon_; }

  // After that: gives the undelivered items back, unless one of them cannot run twice.
  bool TakeBack() {
    stop_.request_stop();
    workers_.clear();
    const auto local = local_ && *local_ ? *local_ : local_at_start_;
    for (Task& task : std::views::reverse(window_)) {
      if (!task.has_item) continue;
      Needs needs = task.formula.needs();
      if (task.queued) needs.output = task.item.out->bytes;  // A reduction's formula has none.
      if (task.queued && (needs.InPlace() || !task.formula.copies.empty() ||
                          (local && local->link->Find(needs.output))))
        return false;
      if (task.memory) task.item.out.reset();
      progress_.taken_back.push_front(std::move(task.item));
    }
    return true;
  }

 private:
  absl::StatusOr<std::optional<Item>> Next(const ItemSource& source) {
    if (!progress_.taken_back.empty()) {
      std::optional<Item> item = std::move(progress_.taken_back.front());
      progress_.taken_back.pop_front();
      return item;
    }
    if (!progress_.end) {
      absl::StatusOr<std::optional<Item>> item = source();
      if (item.ok() && *item) return item;
      progress_.end = item.status();
    }
    GF_RETURN_IF_ERROR(*progress_.end);
    return std::nullopt;
  }

  bool FirstIsDone(bool wait) {
    std::unique_lock lock(mutex_);
    const auto done = [this] { return window_.front().outcome.has_value(); };
    return wait ? finished_.wait_for(lock, std::chrono::milliseconds(20), done) : done();
  }

  // False if no more items should follow.
  bool Admit(absl::StatusOr<std::optional<Item>> next) {
    if (next.ok() && !*next) return false;
    Task& task = window_.emplace_back();
    absl::Status status = next.ok() ? Prepare(task, **std::move(next)) : next.status();
    if (status.ok()) status = EnsureWorker();
    if (!status.ok()) {
      task.outcome = status;
      return false;
    }
    task.queued = true;
    window_bytes_ += task.bytes;
    const std::lock_guard lock(mutex_);
    queue_.push_back(&task);
    queued_.notify_one();
    return true;
  }

  absl::Status Prepare(Task& task, Item item) {
    task.has_item = true;
    task.item = std::move(item);
    task.formula = fixed_;
    GF_RETURN_IF_ERROR(task.formula.Add(task.item.arrays));
    GF_RETURN_IF_ERROR(CheckLikeTheFirst(task));
    task.spec = {type_->spec.dtype, type_->reduces ? Shape() : task.formula.shape};
    GF_ASSIGN_OR_RETURN(const uint64_t size, task.spec.SizeBytes());
    if (!task.item.out) {
      task.memory = std::make_unique_for_overwrite<std::byte[]>(size);
      task.item.out.emplace(task.spec, std::span(task.memory.get(), size));
    }
    const Output& out = *task.item.out;
    if (out.in_daemon || out.spec.dtype != task.spec.dtype || out.bytes.size() != size) {
      return absl::InvalidArgumentError(
          absl::StrCat("its output must be ", task.spec.ToString(), " in this process's memory"));
    }
    if (!type_->reduces) GF_RETURN_IF_ERROR(task.formula.SetOutput(out));
    task.bytes = task.formula.host_bytes();
    // An empty item has its own call too, so that a failure there disturbs no stream; and so has
    // one with a 0-d array, which may have become part of the expression.
    const bool has_0d = std::ranges::any_of(task.item.arrays, [](const Argument& array) {
      return std::get<Input>(array.value).spec.shape.empty();
    });
    if (has_0d || task.bytes == 0 || task.bytes > kMaxSoloBytes) return absl::OkStatus();
    if (UsesRing(task.bytes)) {
      task.packable = *local_ && task.bytes <= kMaxPackBytes && CanPack(**local_, task.formula);
    } else {
      task.streamed.emplace(task.formula, 0, task.formula.count());
    }
    return absl::OkStatus();
  }

  absl::Status CheckLikeTheFirst(const Task& task) {
    std::string signature;
    for (const Argument& argument : task.item.arrays) {
      const std::string& name = argument.name;
      const auto* input = std::get_if<Input>(&argument.value);
      if (input == nullptr || input->in_daemon)
        return absl::InvalidArgumentError(Quote(name) +
                                          " must be an array in this process's memory");
      absl::StrAppend(&signature, signature.empty() ? "" : ", ", Quote(name), " of ",
                      NameOf(input->spec.dtype));
    }
    if (signature.empty()) return absl::InvalidArgumentError("it has no array");
    if (!type_) {
      GF_ASSIGN_OR_RETURN(type_, CheckFormula(session_, task.formula, overall_.limits()));
      signature_ = signature;
    }
    if (signature == signature_) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("it has ", signature, ", but the first had ", signature_));
  }

  bool UsesRing(uint64_t bytes) {
    if (session_.transport() == Transport::kGrpc) return false;
    if (session_.transport() == Transport::kAuto && bytes < kMinLocalBytes) return false;
    if (!local_) {
      const auto local = session_.OpenLocal(overall_.limits());
      Operation preparing(limits_);
      if (local.ok()) claim_ = (*local)->ring.MakeClaim();
      const auto prepare = [&] { return (*local)->ring.Prepare(preparing); };
      const absl::Status ready =
          local.ok() ? session_.WithRoom(MemoryKind::kShared, limits_, prepare) : local.status();
      local_ = ready.ok() ? *local : nullptr;
      if (ready.ok()) most_workers_ = std::max((*local)->ring.threads(), 2);
      if (!ready.ok()) overall_.SetTransport("grpc", std::string(ready.message()));
    }
    return *local_ || session_.transport() == Transport::kShared;
  }

  absl::Status EnsureWorker() try {
    if (std::cmp_less(workers_.size(), std::min<size_t>(most_workers_, window_.size()))) {
      workers_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
    }
    return absl::OkStatus();
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(absl::StrCat("cannot start a thread: ", error.what()));
  }

  void Work(const std::stop_token& stop) {
    while (true) {
      std::unique_lock lock(mutex_);
      if (!queued_.wait(lock, stop, [this] { return !queue_.empty(); }) || stop.stop_requested())
        return;
      Task& task = *queue_.front();
      queue_.pop_front();
      lock.unlock();
      Report report;
      const CallOptions options = {limits_.deadline, limits_.stop, nullptr, &report};
      Operation operation(options);
      if (task.bytes <= kMaxSoloBytes) operation.RunSolo();
      task.streamed   ? Stream(operation, task)
      : task.packable ? Pack(operation, task)
                      : RunAlone(operation, task);
      if (report.calls == 0) continue;
      overall_.AddTiming(ToProto(report.timing));
      if (report.transport != "grpc" || !report.fallback_reason.empty())
        overall_.SetTransport(report.transport, report.fallback_reason);
    }
  }

  void RunAlone(Operation& operation, Task& task) {
    const auto number = RunFormula(session_, operation, task.formula);
    Complete(task, number.ok() && *number ? Store(task, **number) : number.status());
  }

  void Pack(Operation& operation, Task& first) {
    std::vector<Task*> tasks = {&first};
    {
      const std::lock_guard lock(mutex_);
      for (uint64_t bytes = first.bytes; !queue_.empty() && queue_.front()->packable;
           queue_.pop_front()) {
        bytes += queue_.front()->bytes;
        if (bytes > kMaxPackBytes) break;
        tasks.push_back(queue_.front());
      }
    }
    std::vector<const Formula*> formulas(tasks.size());
    std::ranges::transform(tasks, formulas.begin(), [](Task* task) { return &task->formula; });
    const absl::Status status =
        (*local_)->link->Explain(RunPacked(session_, **local_, operation, formulas));
    for (Task* task : tasks) Complete(*task, status);
  }

  // Goes on for as long as items are waiting. It never waits for one, so a slow caller cannot
  // stall the call.
  void Stream(Operation& operation, Task& first) {
    std::deque<Task*> taken = {&first};
    StreamItem* pending = &*first.streamed;
    const auto next = [&]() -> StreamItem* {
      if (pending != nullptr) return std::exchange(pending, nullptr);
      const std::lock_guard lock(mutex_);
      if (queue_.empty() || !queue_.front()->streamed) return nullptr;
      taken.push_back(queue_.front());
      queue_.pop_front();
      return &*taken.back()->streamed;
    };
    const auto done = [&] {
      Task& task = *taken.front();
      taken.pop_front();
      Complete(task, task.formula.out != nullptr
                         ? absl::OkStatus()
                         : Store(task, task.streamed->partial
                                           ? task.streamed->partial->Finish()
                                           : absl::DataLossError("the daemon sent no reduction")));
    };
    const absl::Status status = operation.Finish(StreamItems(
        session_, operation, first.formula.Header(0, first.formula.count()), next, done));
    for (Task* task : taken) Complete(*task, status);
  }

  static absl::Status Store(const Task& task, const absl::StatusOr<Number>& number) {
    GF_RETURN_IF_ERROR(number.status());
    if (number->dtype() != task.spec.dtype)
      return absl::DataLossError("the daemon sent another dtype");
    std::ranges::copy(number->bytes(), task.item.out->bytes.begin());
    return absl::OkStatus();
  }

  // The task may be gone as soon as this returns.
  void Complete(Task& task, absl::Status status) {
    const std::lock_guard lock(mutex_);
    task.outcome = std::move(status);
    finished_.notify_one();
  }

  Session& session_;
  Progress& progress_;
  const std::shared_ptr<Session::Local> local_at_start_ = session_.local();
  const Formula fixed_;
  Operation overall_;
  std::stop_source stop_;
  const CallOptions limits_;  // for the workers

  // Set once, before any task needs it. Null if the ring cannot be used.
  std::optional<std::shared_ptr<Session::Local>> local_;

  // Only for the caller's thread.
  Ring::Claim claim_;
  std::optional<ResultType> type_;
  std::string signature_;
  bool blames_daemon_ = false;
  int most_workers_ = session_.max_streams();
  std::deque<Task> window_;
  uint64_t window_bytes_ = 0;

  std::mutex mutex_;  // guards the queue, and the outcome of each task that has been in it
  std::condition_variable_any queued_;
  std::condition_variable finished_;
  std::deque<Task*> queue_;
  std::vector<std::jthread> workers_;
};

}  // namespace

absl::Status Client::Map(const std::string& expression, const Arguments& fixed,
                         const ItemSource& next, const ItemSink& deliver,
                         const CallOptions& options) const {
  GF_ASSIGN_OR_RETURN(Formula formula, Formula::Bind(expression, fixed));
  if (!std::ranges::all_of(formula.arrays,
                           [](const auto& array) { return array.input->in_daemon; }))
    GF_RETURN_IF_ERROR(formula.Broadcast());
  for (const auto& [name, input] : formula.arrays) {
    if (!input->in_daemon)
      return absl::InvalidArgumentError(Quote(*name) +
                                        " is used by every item, so upload it first");
  }
  Progress progress;
  while (true) {
    const uint64_t before = progress.delivered;
    bool resumable = false;
    Needs needs = formula.needs();
    // A map that got further starts its retry time afresh.
    needs.may_repeat = [&] { return resumable && progress.delivered == before; };
    absl::Status theirs;  // An error of the user's own says nothing about the daemon.
    absl::Status status = fleet_->Run(needs, options, [&](const auto& session, Operation&) {
      Mapper mapper(*session, formula, options, progress);
      absl::Status outcome = mapper.Run(next, deliver);
      if (!mapper.BlamesDaemon()) std::swap(outcome, theirs);
      resumable = absl::IsUnavailable(outcome) && mapper.TakeBack();
      return outcome;
    });
    GF_RETURN_IF_ERROR(theirs);
    if (!resumable || !absl::IsUnavailable(status) || progress.delivered == before ||
        !fleet_->retries())
      return status;
  }
}

}  // namespace gpuferry
