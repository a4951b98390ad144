#include "server/device/cpu/cpu_stream.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <deque>
#include <system_error>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

#include "gpuferry/base/status_macros.h"
#include "server/device/cpu/cpu_kernels.h"
#include "server/device/cpu/libraries/libraries.h"
#include "server/device/cpu/primitives/loop_interpreter.h"
#include "server/device/cpu/primitives/scan.h"
#include "server/device/cpu/primitives/sort.h"

namespace gpuferry::server {
namespace {

// In SteppedWork's units. A task takes some tens of milliseconds at most. A primitive waits for
// room in the queue, which bounds both its memory and the work that can no longer be cancelled.
constexpr int64_t kMaxTaskCost = 1 << 23;
constexpr int64_t kMinTaskCost = 1 << 14;
constexpr int64_t kMaxQueuedCost = 2 * kMaxTaskCost;

// One recording of an event.
struct Mark {
  std::chrono::steady_clock::time_point time;
  absl::Notification reached;
};

struct CpuEvent final : Event {
  absl::StatusOr<bool> IsReached() override { return !mark || mark->reached.HasBeenNotified(); }

  absl::Status BlockUntilReached() override {
    if (mark) mark->reached.WaitForNotification();
    return absl::OkStatus();
  }

  absl::StatusOr<absl::Duration> Since(Event& start) override {
    const std::shared_ptr<Mark>& first = static_cast<CpuEvent&>(start).mark;
    if (!first || !mark || !first->reached.HasBeenNotified() || !mark->reached.HasBeenNotified()) {
      return absl::InternalError("an event was timed before it was reached");
    }
    return absl::FromChrono(mark->time - first->time);
  }

  std::shared_ptr<Mark> mark;
};

class CpuStream final : public Stream {
 public:
  ~CpuStream() override {
    const absl::MutexLock lock(mutex_);
    closing_ = true;
  }

  absl::Status Copy(std::byte* to, const std::byte* from, uint64_t size) override {
    if (size == 0) return absl::OkStatus();
    return Enqueue([=] { std::memcpy(to, from, size); });
  }

  absl::Status Launch(const Kernel& kernel, const KernelArgs& args) override {
    return Enqueue([&kernel, copy = args,
                    scalars = std::vector(args.scalars.begin(), args.scalars.end())]() mutable {
      copy.scalars = scalars;
      static_cast<const CpuKernel&>(kernel).run(copy);
    });
  }

  absl::Status Run(const Primitive& primitive, Workbench& workbench) override {
    WaitForRoom();
    if (const auto* loop = std::get_if<LoopCall>(&primitive)) {
      return EnqueueSteps(on_cpu::PrepareLoop(*loop), workbench);
    }
    const auto& call = std::get<RoutineCall>(primitive);
    if (const auto* scan = std::get_if<Scan>(&call.routine)) {
      return EnqueueSteps(on_cpu::PrepareScan(*scan, call), workbench);
    }
    if (const auto* sort = std::get_if<Sort>(&call.routine)) {
      GF_ASSIGN_OR_RETURN(auto work, on_cpu::PrepareSort(*sort, call, workbench));
      return EnqueueSteps(std::move(work), workbench);
    }
    // A library's task has no known cost, so few may wait.
    return on_cpu::Libraries::Run(call, workbench, [this](std::function<void()> task) {
      return Enqueue(std::move(task), kMaxTaskCost / 4);
    });
  }

  absl::Status Record(Event& event) override {
    auto mark = std::make_shared<Mark>();
    GF_RETURN_IF_ERROR(Enqueue([mark] {
      mark->time = std::chrono::steady_clock::now();
      mark->reached.Notify();
    }));
    static_cast<CpuEvent&>(event).mark = std::move(mark);
    return absl::OkStatus();
  }

  absl::Status WaitFor(Event& event) override {
    return Enqueue([mark = static_cast<CpuEvent&>(event).mark] {
      if (mark) mark->reached.WaitForNotification();
    });
  }

  absl::Status BlockUntilDone() override {
    const auto idle = [this] { return queue_.empty(); };
    const absl::MutexLock lock(mutex_, absl::Condition(&idle));
    return absl::OkStatus();
  }

 private:
  struct Task {
    std::function<void()> run;
    int64_t cost;
  };

  void WaitForRoom() {
    const auto has_room = [this] { return queued_cost_ < kMaxQueuedCost; };
    const absl::MutexLock lock(mutex_, absl::Condition(&has_room));
  }

  absl::Status EnqueueSteps(const std::shared_ptr<on_cpu::SteppedWork>& work,
                            Workbench& workbench) {
    const int64_t steps_per_task = std::max<int64_t>(kMaxTaskCost / work->step_cost, 1);
    for (int64_t begin = 0; begin < work->steps; begin += steps_per_task) {
      if (begin > 0) GF_RETURN_IF_ERROR(workbench.Yield());
      const int64_t end = std::min(begin + steps_per_task, work->steps);
      GF_RETURN_IF_ERROR(Enqueue([=] { work->Run(begin, end); },
                                 std::max((end - begin) * work->step_cost, kMinTaskCost)));
    }
    return absl::OkStatus();
  }

  absl::Status Enqueue(std::function<void()> task, int64_t cost = kMinTaskCost) {
    // Most streams of a pipeline are never used, so the thread starts on demand.
    try {
      if (!thread_.joinable()) thread_ = std::jthread([this] { Serve(); });
    } catch (const std::system_error& error) {
      return absl::ResourceExhaustedError(absl::StrCat("cannot start a thread: ", error.what()));
    }
    const absl::MutexLock lock(mutex_);
    queue_.push_back({std::move(task), cost});
    queued_cost_ += cost;
    return absl::OkStatus();
  }

  void Serve() {
    const auto woken = [this] { return closing_ || !queue_.empty(); };
    while (true) {
      std::function<void()> task;
      {
        const absl::MutexLock lock(mutex_, absl::Condition(&woken));
        if (queue_.empty()) return;
        task.swap(queue_.front().run);
      }
      task();
      const absl::MutexLock lock(mutex_);
      queued_cost_ -= queue_.front().cost;
      queue_.pop_front();  // only now, so that an empty queue means done
    }
  }

  absl::Mutex mutex_;
  std::deque<Task> queue_;
  int64_t queued_cost_ = 0;
  bool closing_ = false;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Stream> MakeCpuStream() { return std::make_unique<CpuStream>(); }
std::unique_ptr<Event> MakeCpuEvent() { return std::make_unique<CpuEvent>(); }

}  // namespace gpuferry::server
