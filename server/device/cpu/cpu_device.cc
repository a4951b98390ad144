#include "server/device/cpu/cpu_device.h"

#include <chrono>
#include <cstring>
#include <deque>
#include <fstream>
#include <system_error>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

#include "gpuferry/base/status_macros.h"
#include "server/device/cpu/cpu_kernels.h"
#include "server/device/host_memory.h"

namespace gpuferry::server {
namespace {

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
  absl::Status Enqueue(std::function<void()> task) {
    // Most streams of a pipeline are never used, so the thread starts on demand.
    try {
      if (!thread_.joinable()) thread_ = std::jthread([this] { Run(); });
    } catch (const std::system_error& error) {
      return absl::ResourceExhaustedError(absl::StrCat("cannot start a thread: ", error.what()));
    }
    const absl::MutexLock lock(mutex_);
    queue_.push_back(std::move(task));
    return absl::OkStatus();
  }

  void Run() {
    const auto woken = [this] { return closing_ || !queue_.empty(); };
    while (true) {
      std::function<void()> task;
      {
        const absl::MutexLock lock(mutex_, absl::Condition(&woken));
        if (queue_.empty()) return;
        task.swap(queue_.front());
      }
      task();
      const absl::MutexLock lock(mutex_);
      queue_.pop_front();  // only now, so that an empty queue means done
    }
  }

  absl::Mutex mutex_;
  std::deque<std::function<void()>> queue_;
  bool closing_ = false;
  std::jthread thread_;
};

std::string CpuName() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    if (line.starts_with("model name")) {
      return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
    }
  }
  return "CPU";
}

class CpuDevice final : public Device {
 public:
  const DeviceInfo& info() const override { return info_; }
  PcieLink ReadLink() const override { return {}; }
  absl::Status health() const override { return absl::OkStatus(); }

  absl::StatusOr<std::unique_ptr<Memory>> AllocateDevice(uint64_t size) override {
    return AllocatePageable(size);
  }

  absl::StatusOr<std::unique_ptr<Memory>> AllocatePinned(uint64_t size) override {
    return AllocateDevice(size);
  }

  absl::StatusOr<std::unique_ptr<Memory>> Pin(Mapping mapping) override {
    return Adopt(std::move(mapping));
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override {
    return std::make_unique<CpuStream>();
  }

  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override {
    return std::make_unique<CpuEvent>();
  }

  absl::StatusOr<std::shared_ptr<const Kernel>> GetKernel(const KernelSpec& spec) override {
    return std::make_shared<CpuKernel>(
        std::visit([](const auto& kind) { return MakeCpuKernel(kind); }, spec));
  }

 private:
  const DeviceInfo info_ = {.backend = "cpu",
                            .name = CpuName(),
                            .memory_bytes = HostMemoryBytes(),
                            .spare_memory_bytes = HostMemoryBytes() / 2};
};

}  // namespace

std::unique_ptr<Device> OpenCpuDevice() { return std::make_unique<CpuDevice>(); }

}  // namespace gpuferry::server
