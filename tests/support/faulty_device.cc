#include "tests/support/faulty_device.h"

#include "gpuferry/base/status_macros.h"

namespace gpuferry::server {
namespace {

struct FaultyEvent final : Event {
  FaultyEvent(std::unique_ptr<Event> event, Faults& plan) : real(std::move(event)), faults(plan) {}

  static Event& Real(Event& event) { return *static_cast<FaultyEvent&>(event).real; }

  absl::StatusOr<bool> IsReached() override {
    GF_RETURN_IF_ERROR(faults.Next());
    return faults.held() ? false : real->IsReached();
  }
  absl::Status BlockUntilReached() override {
    GF_RETURN_IF_ERROR(faults.Next());
    faults.BlockWhileHeld();
    return real->BlockUntilReached();
  }
  absl::StatusOr<absl::Duration> Since(Event& start) override {
    GF_RETURN_IF_ERROR(faults.Next());
    return real->Since(Real(start));
  }

  std::unique_ptr<Event> real;
  Faults& faults;
};

struct FaultyStream final : Stream {
  FaultyStream(std::unique_ptr<Stream> stream, Faults& plan)
      : real(std::move(stream)), faults(plan) {}

  absl::Status Copy(std::byte* to, const std::byte* from, uint64_t size) override {
    GF_RETURN_IF_ERROR(faults.Next());
    return real->Copy(to, from, size > 0 && size == faults.corrupt_size ? size - 1 : size);
  }
  absl::Status Launch(const Kernel& kernel, const KernelArgs& args) override {
    GF_RETURN_IF_ERROR(faults.Next());
    return real->Launch(kernel, args);
  }
  absl::Status Run(const Primitive& primitive, Workbench& workbench) override {
    GF_RETURN_IF_ERROR(faults.Next());
    return real->Run(primitive, workbench);
  }
  absl::Status Record(Event& event) override {
    GF_RETURN_IF_ERROR(faults.Next());
    return real->Record(FaultyEvent::Real(event));
  }
  absl::Status WaitFor(Event& event) override {
    GF_RETURN_IF_ERROR(faults.Next());
    return real->WaitFor(FaultyEvent::Real(event));
  }
  absl::Status BlockUntilDone() override {
    faults.BlockWhileHeld();
    GF_RETURN_IF_ERROR(real->BlockUntilDone());
    return faults.Next();
  }

  std::unique_ptr<Stream> real;
  Faults& faults;
};

struct FaultyDevice final : Device {
  FaultyDevice(std::unique_ptr<Device> device, Faults& plan)
      : real(std::move(device)), faults(plan) {}

  const DeviceInfo& info() const override { return real->info(); }
  PcieLink ReadLink() const override { return real->ReadLink(); }
  absl::Status health() const override {
    GF_RETURN_IF_ERROR(faults.health());
    return real->health();
  }
  absl::StatusOr<std::unique_ptr<Memory>> AllocateDevice(uint64_t size) override {
    GF_RETURN_IF_ERROR(faults.Next());
    return real->AllocateDevice(size);
  }
  absl::StatusOr<std::unique_ptr<Memory>> AllocateUncleared(uint64_t size) override {
    GF_RETURN_IF_ERROR(faults.Next());
    return real->AllocateUncleared(size);
  }
  absl::StatusOr<std::unique_ptr<Memory>> AllocatePinned(uint64_t size) override {
    GF_RETURN_IF_ERROR(faults.Next());
    return real->AllocatePinned(size);
  }
  absl::StatusOr<std::unique_ptr<Memory>> Pin(Mapping mapping) override {
    GF_RETURN_IF_ERROR(faults.Next());
    if (faults.refuse_pinning) return absl::FailedPreconditionError("an injected refusal to pin");
    return real->Pin(std::move(mapping));
  }
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override {
    GF_RETURN_IF_ERROR(faults.Next());
    GF_ASSIGN_OR_RETURN(auto stream, real->CreateStream());
    return std::make_unique<FaultyStream>(std::move(stream), faults);
  }
  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override {
    GF_RETURN_IF_ERROR(faults.Next());
    GF_ASSIGN_OR_RETURN(auto event, real->CreateEvent());
    return std::make_unique<FaultyEvent>(std::move(event), faults);
  }
  absl::StatusOr<std::shared_ptr<const Kernel>> GetKernel(const KernelSpec& spec) override {
    GF_RETURN_IF_ERROR(faults.Next());
    if (std::holds_alternative<ExpressionKernel>(spec)) faults.BlockWhileHeld();
    return real->GetKernel(spec);
  }

  std::unique_ptr<Device> real;
  Faults& faults;
};

}  // namespace
}  // namespace gpuferry::server

namespace gpuferry {

absl::Status Faults::Next() {
  GF_RETURN_IF_ERROR(health());
  if (countdown_.fetch_sub(1) != 0) return absl::OkStatus();
  lost_ = fatal_.load();
  return lost_ ? health() : absl::InternalError("an injected fault");
}

absl::Status Faults::health() const {
  return lost_ ? absl::UnavailableError("an injected loss of the device") : absl::OkStatus();
}

bool Faults::held() const {
  const absl::MutexLock lock(mutex_);
  return held_;
}

void Faults::BlockWhileHeld() const {
  const auto released = [this] { return !held_; };
  const absl::MutexLock lock(mutex_, absl::Condition(&released));
}

std::unique_ptr<server::Device> InjectFaults(std::unique_ptr<server::Device> device,
                                             Faults& faults) {
  return std::make_unique<server::FaultyDevice>(std::move(device), faults);
}

}  // namespace gpuferry
