#include "server/device/watchdog.h"

#include <list>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/timing.h"

namespace gpuferry::server {
namespace {

class Watchdog {
 public:
  // Watched for as long as it lives.
  class Wait {
   public:
    explicit Wait(Watchdog& dog) : dog_(dog) {
      const absl::MutexLock lock(dog_.mutex_);
      place_ = dog_.waits_.emplace(dog_.waits_.end());
    }
    Wait(const Wait&) = delete;
    Wait& operator=(const Wait&) = delete;
    ~Wait() {
      const absl::MutexLock lock(dog_.mutex_);
      dog_.waits_.erase(place_);
    }

   private:
    Watchdog& dog_;
    std::list<Stopwatch>::iterator place_;
  };

  explicit Watchdog(absl::Duration limit) : limit_(limit) {}

  absl::Status health() const {
    const absl::MutexLock lock(mutex_);
    lost_ |= !waits_.empty() && waits_.front().elapsed() > limit_;
    if (!lost_) return absl::OkStatus();
    return absl::UnavailableError(
        absl::StrCat("the device is lost until the daemon restarts: a wait for it took over ",
                     absl::FormatDuration(limit_), " (the daemon's --device-timeout)"));
  }

 private:
  const absl::Duration limit_;
  mutable absl::Mutex mutex_;
  std::list<Stopwatch> waits_ ABSL_GUARDED_BY(mutex_);  // the oldest first
  mutable bool lost_ ABSL_GUARDED_BY(mutex_) = false;
};

struct WatchedEvent final : Event {
  WatchedEvent(std::unique_ptr<Event> event, Watchdog& watchdog)
      : real(std::move(event)), dog(watchdog) {}

  static Event& Real(Event& event) { return *static_cast<WatchedEvent&>(event).real; }

  absl::StatusOr<bool> IsReached() override { return real->IsReached(); }
  absl::Status BlockUntilReached() override {
    const Watchdog::Wait wait(dog);
    return real->BlockUntilReached();
  }
  absl::StatusOr<absl::Duration> Since(Event& start) override { return real->Since(Real(start)); }

  const std::unique_ptr<Event> real;
  Watchdog& dog;
};

struct WatchedStream final : Stream {
  WatchedStream(std::unique_ptr<Stream> stream, Watchdog& watchdog)
      : real(std::move(stream)), dog(watchdog) {}

  absl::Status Copy(std::byte* to, const std::byte* from, uint64_t size) override {
    const Watchdog::Wait wait(dog);  // CUDA waits for a copy of pageable memory.
    return real->Copy(to, from, size);
  }
  absl::Status Launch(const Kernel& kernel, const KernelArgs& args) override {
    const Watchdog::Wait wait(dog);  // And for room in a full queue.
    return real->Launch(kernel, args);
  }
  // Long work waits in the workbench, through a watched event.
  absl::Status Run(const Primitive& primitive, Workbench& workbench) override {
    return real->Run(primitive, workbench);
  }
  absl::Status Record(Event& event) override { return real->Record(WatchedEvent::Real(event)); }
  absl::Status WaitFor(Event& event) override { return real->WaitFor(WatchedEvent::Real(event)); }
  absl::Status BlockUntilDone() override {
    const Watchdog::Wait wait(dog);
    return real->BlockUntilDone();
  }

  const std::unique_ptr<Stream> real;
  Watchdog& dog;
};

struct WatchedDevice final : Device {
  WatchedDevice(std::unique_ptr<Device> device, absl::Duration limit)
      : real(std::move(device)), dog(limit) {}

  const DeviceInfo& info() const override { return real->info(); }
  PcieLink ReadLink() const override { return real->ReadLink(); }
  absl::Status health() const override {
    GF_RETURN_IF_ERROR(real->health());
    return dog.health();
  }
  absl::StatusOr<std::unique_ptr<Memory>> AllocateDevice(uint64_t size) override {
    const Watchdog::Wait wait(dog);
    return real->AllocateDevice(size);
  }
  absl::StatusOr<std::unique_ptr<Memory>> AllocateUncleared(uint64_t size) override {
    const Watchdog::Wait wait(dog);
    return real->AllocateUncleared(size);
  }
  // Pinning and compiling are the host's work, and take as long as they are large.
  absl::StatusOr<std::unique_ptr<Memory>> AllocatePinned(uint64_t size) override {
    return real->AllocatePinned(size);
  }
  absl::StatusOr<std::unique_ptr<Memory>> Pin(Mapping mapping) override {
    return real->Pin(std::move(mapping));
  }
  absl::StatusOr<std::shared_ptr<const Kernel>> GetKernel(const KernelSpec& spec) override {
    return real->GetKernel(spec);
  }
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override {
    GF_ASSIGN_OR_RETURN(auto stream, real->CreateStream());
    return std::make_unique<WatchedStream>(std::move(stream), dog);
  }
  absl::StatusOr<std::unique_ptr<Stream>> CreateBackgroundStream() override {
    GF_ASSIGN_OR_RETURN(auto stream, real->CreateBackgroundStream());
    return std::make_unique<WatchedStream>(std::move(stream), dog);
  }
  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override {
    GF_ASSIGN_OR_RETURN(auto event, real->CreateEvent());
    return std::make_unique<WatchedEvent>(std::move(event), dog);
  }

  const std::unique_ptr<Device> real;
  Watchdog dog;
};

}  // namespace

std::unique_ptr<Device> WithWatchdog(std::unique_ptr<Device> device, absl::Duration limit) {
  return std::make_unique<WatchedDevice>(std::move(device), limit);
}

}  // namespace gpuferry::server
