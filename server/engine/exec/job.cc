#include "server/engine/exec/job.h"

#include <algorithm>

#include "gpuferry/base/status_macros.h"

namespace gpuferry::server {
namespace {

constexpr size_t kDepth = 4;
// Steps are whole multiples of this many elements, which keeps every operand aligned for vector
// loads.
constexpr uint64_t kAlignment = 16;
// Up to here, a kernel that reads the pinned slot over the bus beats two copies around it.
constexpr uint64_t kDirectBytes = 64 * kKiB;
// Work over the link is cut finer than the kernel asks, so that it too can be cancelled soon.
constexpr uint64_t kOverLinkStepElements = 64 * kMiB;
// Copies take turns on a copy engine, so this also bounds how long one holds up the others.
constexpr uint64_t kCopyStepBytes = 64 * kMiB;

// The bytes of slot that one element of a step takes.
uint64_t SlotBytesPerElement(std::span<const Source> sources, const Target& target) {
  const auto* to_sink = std::get_if<ToSink>(&target);
  uint64_t bytes = to_sink != nullptr ? to_sink->element_size : 0;
  for (const Source& source : sources) bytes += source.staged != nullptr ? source.element_size : 0;
  return bytes;
}

bool OverLink(std::span<const Source> sources, const Target& target) {
  const auto* memory = std::get_if<ToMemory>(&target);
  return (memory != nullptr && memory->on_host) || std::ranges::any_of(sources, &Source::on_host);
}

// Of one element, as GpuScheduler counts it.
double WorkPerElement(const Kernel& kernel, std::span<const Source> sources, const Target& target) {
  const auto cost = [](const auto& operand) {
    return operand.element_size * (operand.on_host ? GpuScheduler::kLinkByteWork : 1);
  };
  const auto* memory = std::get_if<ToMemory>(&target);
  uint64_t work = kernel.operations + (memory != nullptr ? cost(*memory) : 0);
  for (const Source& source : sources) work += cost(source);
  return static_cast<double>(work);
}

}  // namespace

Job::Job(const Caller& caller)
    : engine_(caller.engine),
      account_(caller.account),
      counted_(engine_.jobs().Start()),
      interrupt_(caller.interrupt),
      turn_(engine_.gpu_scheduler(), account_),
      pipeline_(engine_.lanes()) {}

absl::StatusOr<const Buffer*> Job::Open(std::string_view buffer_id) {
  GF_ASSIGN_OR_RETURN(BufferRef buffer, engine_.buffers().Open(account_, buffer_id));
  return &Hold(buffer);
}

absl::StatusOr<const Kernel*> Job::GetKernel(const KernelSpec& spec) {
  GF_ASSIGN_OR_RETURN(auto kernel, engine_.device().GetKernel(spec));
  return &Hold(kernel);
}

absl::StatusOr<const Kernel*> Job::GetKernel(const Program& program) {
  const Stopwatch watch;
  GF_ASSIGN_OR_RETURN(auto kernel, engine_.kernels().Get(program, interrupt_));
  timing_.compile += watch.elapsed();
  begun_ |= watch.elapsed() > absl::Milliseconds(1);  // The caller may have left meanwhile.
  return &Hold(kernel);
}

absl::Status Job::CopyIn(ByteReader& from, std::byte* to) {
  if (std::shared_ptr<const Slot> filled = SlotHolding(from)) {
    GF_RETURN_IF_ERROR(MakeRoom());
    const std::span bytes = from.Next(from.remaining());
    return pipeline_.Push({.in = {to, bytes.data(), bytes.size()}}, {.adopted = std::move(filled)});
  }
  while (from.remaining() > 0) {
    GF_ASSIGN_OR_RETURN(Slot slot, AcquireSlot());
    const uint64_t size = std::min(from.remaining(), engine_.pool().slot_bytes());
    Stage(from, slot.pinned(), size);
    const Step step = {.in = {to, slot.pinned(), size}};
    GF_RETURN_IF_ERROR(pipeline_.Push(step, {std::move(slot)}));
    to += size;
  }
  return absl::OkStatus();
}

absl::Status Job::CopyOut(const std::byte* from, uint64_t size, const Sink& sink) {
  for (uint64_t done = 0; done < size;) {
    GF_ASSIGN_OR_RETURN(Slot slot, AcquireSlot());
    const std::span result(slot.pinned(), std::min(size - done, engine_.pool().slot_bytes()));
    GF_RETURN_IF_ERROR(pipeline_.Push({.out = {result.data(), from + done, result.size()}},
                                      {std::move(slot), result, &sink}));
    done += result.size();
  }
  return absl::OkStatus();
}

absl::Status Job::Copy(Step::Copy copy, bool outward) {
  for (uint64_t done = 0; done < copy.size; done += kCopyStepBytes) {
    GF_RETURN_IF_ERROR(MakeRoom());
    Step step;
    (outward ? step.out : step.in) =
        Step::Copy{copy.to + done, copy.from + done, std::min(kCopyStepBytes, copy.size - done)};
    GF_RETURN_IF_ERROR(pipeline_.Push(step));
  }
  return absl::OkStatus();
}

absl::Status Job::Compute(const Kernel& kernel, std::span<Source> sources, Target& target,
                          uint64_t count, std::span<const uint64_t> scalars) {
  const uint64_t per_element = SlotBytesPerElement(sources, target);
  uint64_t most = kernel.max_elements;
  if (OverLink(sources, target)) most = std::min(most, kOverLinkStepElements);
  if (per_element > 0) {
    uint64_t room = engine_.pool().slot_bytes();
    if (std::holds_alternative<ToPartials>(target))
      room -= PartialsFor({.count = room}) * ToPartials::kPartialBytes;
    most = std::min(most, room / per_element / kAlignment * kAlignment);
  }
  for (uint64_t done = 0; done < count; done += most) {
    const uint64_t step = std::min(most, count - done);
    // What goes through slots is held back by its client, and leaves the device nearly idle.
    if (per_element == 0) {
      GF_RETURN_IF_ERROR(
          TakeTurnIfHeavy(static_cast<double>(step) * WorkPerElement(kernel, sources, target)));
    }
    GF_RETURN_IF_ERROR(ComputeStep(kernel, sources, target, step, scalars));
  }
  return absl::OkStatus();
}

absl::Status Job::TakeTurnIfHeavy(double work) {
  if (turn_.held() ? !turn_.IsOver() : !turn_.IsNeededFor(work)) return absl::OkStatus();
  GF_RETURN_IF_ERROR(Drain());
  const Stopwatch watch;
  GF_RETURN_IF_ERROR(turn_.Take(interrupt_));
  timing_.wait += watch.elapsed();
  return absl::OkStatus();
}

// All staged operands and the result share one slot, so a step never waits for a second one.
// Operands in the adopted slot stay there.
absl::Status Job::ComputeStep(const Kernel& kernel, std::span<Source> sources, Target& target,
                              uint64_t count, std::span<const uint64_t> scalars) {
  const uint64_t padded = (count + kAlignment - 1) / kAlignment * kAlignment;
  const uint64_t slot_bytes = padded * SlotBytesPerElement(sources, target);
  const bool direct = slot_bytes <= kDirectBytes;
  Cargo cargo = {.adopted = direct ? nullptr : SlotHolding(sources, count)};
  std::byte* pinned = nullptr;
  std::byte* operands = nullptr;
  if ((slot_bytes == 0 || cargo.adopted) && std::holds_alternative<ToMemory>(target)) {
    GF_RETURN_IF_ERROR(MakeRoom());
  } else {
    GF_ASSIGN_OR_RETURN(cargo.slot, AcquireSlot());
    pinned = cargo.slot.pinned();
    operands = direct ? pinned : cargo.slot.twin();
  }

  Step step = {
      .kernel = &kernel,
      .args = {.count = count, .over_link = OverLink(sources, target), .scalars = scalars}};
  step.heavy = turn_.held();
  uint64_t used = 0;
  for (Source& source : sources) {
    if (source.staged != nullptr && cargo.adopted) {
      const Slot& filled = *cargo.adopted;
      const std::span bytes = source.staged->Next(count * source.element_size);
      const uint64_t offset = bytes.data() - filled.pinned();
      step.args.inputs.push_back(filled.twin() + offset);
      step.in = {filled.twin(), filled.pinned(), std::max(step.in.size, offset + bytes.size())};
    } else if (source.staged != nullptr) {
      Stage(*source.staged, pinned + used, count * source.element_size);
      step.args.inputs.push_back(operands + used);
      used += padded * source.element_size;
    } else {
      step.args.inputs.push_back(source.resident);
      source.resident += count * source.element_size;
      if (source.shared) engine_.meters().shared_bytes_in += count * source.element_size;
    }
  }
  if (!direct && !cargo.adopted) step.in = {operands, pinned, used};

  if (const auto* partials = std::get_if<ToPartials>(&target)) {
    step.args.output = pinned + used;  // They are too few to be worth a copy.
    cargo.result = {pinned + used, PartialsFor(step.args) * ToPartials::kPartialBytes};
    cargo.sink = partials->sink;
  } else if (const auto* to_sink = std::get_if<ToSink>(&target)) {
    step.args.output = operands + used;
    cargo.result = {pinned + used, count * to_sink->element_size};
    cargo.sink = to_sink->sink;
    if (!direct) step.out = {pinned + used, operands + used, cargo.result.size()};
  } else {
    auto& memory = std::get<ToMemory>(target);
    step.args.output = memory.next;
    memory.next += count * memory.element_size;
    if (memory.shared) engine_.meters().shared_bytes_out += count * memory.element_size;
  }
  return pipeline_.Push(step, std::move(cargo));
}

void Job::Then(std::function<void()> action) {
  pipeline_.in_flight() == 0 ? action() : pipeline_.newest().actions.push_back(std::move(action));
}

absl::Status Job::Drain() {
  while (pipeline_.in_flight() > 0) GF_RETURN_IF_ERROR(Retire());
  turn_.Release();
  return absl::OkStatus();
}

Timing Job::timing() const {
  Timing timing = timing_;
  timing.backend = engine_.device().info().backend;
  timing.total = watch_.elapsed();
  return timing;
}

std::shared_ptr<const Slot> Job::SlotHolding(const ByteReader& from) const {
  std::shared_ptr<const Slot> filled = adopted_.lock();
  if (!filled || from.remaining() == 0 || from.Peek().size() < from.remaining()) return nullptr;
  const uint64_t offset = reinterpret_cast<uintptr_t>(from.Peek().data()) -
                          reinterpret_cast<uintptr_t>(filled->pinned());
  return offset < engine_.pool().slot_bytes() ? filled : nullptr;
}

std::shared_ptr<const Slot> Job::SlotHolding(std::span<const Source> sources,
                                             uint64_t count) const {
  std::shared_ptr<const Slot> filled;
  for (const Source& source : sources) {
    if (source.staged == nullptr) continue;
    filled = SlotHolding(*source.staged);
    if (!filled || source.staged->remaining() != count * source.element_size ||
        (source.staged->Peek().data() - filled->pinned()) % (kAlignment * source.element_size) != 0)
      return nullptr;
  }
  return filled;
}

absl::Status Job::MakeRoom() {
  // Asking costs a system call, which work of a single step can do without.
  if (std::exchange(begun_, true)) GF_RETURN_IF_ERROR(interrupt_());
  while (pipeline_.in_flight() > 0) {
    GF_ASSIGN_OR_RETURN(const bool done, pipeline_.CanPop());
    if (!done && pipeline_.in_flight() < kDepth) break;
    GF_RETURN_IF_ERROR(Retire());
  }
  return absl::OkStatus();
}

absl::StatusOr<Slot> Job::AcquireSlot() {
  GF_RETURN_IF_ERROR(MakeRoom());
  if (std::optional<Slot> slot = engine_.pool().TryAcquire()) return *std::move(slot);
  GF_RETURN_IF_ERROR(Drain());  // Never wait for a slot while holding one.
  const Stopwatch watch;
  absl::StatusOr<Slot> slot = engine_.pool().Acquire(interrupt_);
  timing_.wait += watch.elapsed();
  return slot;
}

void Job::Stage(ByteReader& from, std::byte* to, uint64_t size) {
  const Stopwatch watch;
  from.Read({to, size});
  timing_.staging += watch.elapsed();
}

absl::Status Job::Retire() {
  const GpuScheduler::Turn::Working working(turn_);
  GF_ASSIGN_OR_RETURN(Pipeline::Landing landing, pipeline_.BlockAndPop());
  auto& [times, cargo] = landing;
  timing_.copy_in += times[kCopyIn].duration;
  timing_.kernel += times[kKernel].duration;
  if (!turn_.held()) account_.AddGpuTime(times[kKernel].duration);
  timing_.copy_out += times[kCopyOut].duration;
  if (cargo.sink != nullptr) {
    const Stopwatch watch;
    (*cargo.sink)(cargo.result, cargo.slot);
    timing_.staging += watch.elapsed();
  }
  for (const auto& action : cargo.actions) action();
  return absl::OkStatus();
}

}  // namespace gpuferry::server
