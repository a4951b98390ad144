#include "client/cpp/src/ops/work.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

#include "absl/synchronization/notification.h"

#include "gpuferry/wire/metadata.h"

namespace gpuferry {
namespace {

// Below these, another thread and call cost more than they gain.
constexpr uint64_t kMinStripeBytes = 2 * kMiB;
constexpr uint64_t kMinChunkBytes = 1 * kMiB;
constexpr uint64_t kStripeAlignment = 4 * kKiB;
constexpr uint64_t kChunkAlignment = 256;  // elements

}  // namespace

bool IsAboutSharing(const absl::Status& failure) {
  return !absl::IsCancelled(failure) && !absl::IsDeadlineExceeded(failure) &&
         !absl::IsUnavailable(failure) && !absl::IsInternal(failure);
}

absl::Status Work::Run() {
  const std::shared_ptr<ShmSession> open = daemon.shm();
  const bool in_shared_memory = open && std::ranges::any_of(operands_.all, [&](const auto& array) {
                                  return !array.memory.empty() && open->Find(array.memory);
                                });
  CopyOverlappedInputs(in_shared_memory ? open.get() : nullptr);
  if (in_shared_memory || daemon.PrefersRing(operands_.host_bytes())) {
    const absl::StatusOr<Sharing> sharing = PrepareSharing();
    if (sharing.ok()) {
      const auto& [session, operands, claim] = *sharing;
      return session->Explain(claim ? RunOnRing(session->slots(), operands) : RunInPlace(operands));
    }
    if (daemon.transport() == Transport::kShared || !IsAboutSharing(sharing.status()))
      return sharing.status();
    context.SetTransport("grpc", std::string(sharing.status().message()));
  }
  return FitsOneCall(operands_) ? RunInOneCall() : RunInStripes();
}

// As in NumPy, an input that the output overlaps in part is read first. With `session` it is known
// when a pointer and a buffer are the same memory.
void Work::CopyOverlappedInputs(const ShmSession* session) {
  const auto mapped = [&](const Operand& array) -> std::span<const std::byte> {
    if (!array.in_buffer() || session == nullptr) return array.memory;
    const std::span whole = session->MemoryOf(array.buffer_id);
    const uint64_t start = array.offset.value_or(0);
    const uint64_t size = operands_.count() * array.element_size();
    return start + size <= whole.size() ? whole.subspan(start, size) : whole.first(0);
  };
  if (!operands_.has_out) return;
  const std::span out = mapped(*operands_.out());
  for (Operand& array : operands_.all) {
    if (const std::span in = mapped(array); OverlapInPart(in, out)) {
      array.memory = copies_.emplace_back(in.begin(), in.end());
      array.buffer_id.clear();
    }
  }
}

absl::StatusOr<Work::Sharing> Work::PrepareSharing() {
  Sharing sharing = {.operands = operands_};
  GF_ASSIGN_OR_RETURN(sharing.session, daemon.OpenShm(context.limits()));
  for (Operand& array : sharing.operands.all) {
    const auto found = array.in_buffer() ? std::nullopt : sharing.session->Find(array.memory);
    if (found && found->offset_bytes() % array.element_size() == 0)
      array.MoveTo(found->buffer_id(), found->offset_bytes());
  }
  if (sharing.operands.host_bytes() == 0) return sharing;
  GF_ASSIGN_OR_RETURN(sharing.claim, daemon.ClaimRing(*sharing.session, context));
  return sharing;
}

absl::Status Work::RunInPlace(const Operands& views) {
  context.SetTransport("shared");
  Call call = {.spin = context.solo() ? absl::ZeroDuration() : kLongSpin};
  GF_RETURN_IF_ERROR(Send(views.Part(0, views.count()), 0, call));
  context.Advance(operands_.host_bytes());
  return absl::OkStatus();
}

absl::Status Work::RunInOneCall() {
  const uint64_t moved = operands_.host_bytes();
  if (moved == 0 && std::ranges::count(operands_.all, MemoryKind::kShared, &Operand::kind) > 0)
    context.SetTransport("shared");
  Call call = {.spin = moved == 0 ? kLongSpin : kShortSpin};
  GF_RETURN_IF_ERROR(Send(operands_, 0, call));
  context.Advance(moved);
  return absl::OkStatus();
}

absl::Status Work::RunInStripes() {
  const uint64_t count = operands_.count();
  const uint64_t widest =
      std::ranges::max_element(operands_.all, {}, &Operand::element_size)->element_size();
  const uint64_t size = count * widest;
  const uint64_t most = daemon.max_stripes();
  // The last bits of a sum depend on the cuts, so a reduction's follow from its size alone: one for
  // each default connection, and more only if each is long enough to hide its start.
  const uint64_t stripes =
      operands_.has_out ? std::clamp<uint64_t>(size / kMinStripeBytes, 1, most)
                        : std::max(std::clamp<uint64_t>(size / kMinStripeBytes, 1, 8),
                                   std::bit_floor(std::min<uint64_t>(size / (64 * kMiB), 64)));
  const uint64_t stride = size / stripes / kStripeAlignment * kStripeAlignment / widest;
  const uint64_t threads = std::min(stripes, most);
  return context.RunThreads(threads, [&](uint64_t thread) {
    for (uint64_t index = thread; index < stripes; index += threads) {
      const uint64_t first = index * stride;
      const uint64_t length = index + 1 < stripes ? stride : count - first;
      GF_RETURN_IF_ERROR(Stream(operands_.Part(first, length), first));
    }
    return absl::OkStatus();
  });
}

// Each thread fills a slot, has the daemon work on it and empties it. The threads are out of step,
// which is what overlaps the CPU's copies with the GPU's.
absl::Status Work::RunOnRing(SharedSlotPool& pool, const Operands& whole) {
  constexpr uint64_t kSlotBytes = SharedSlotPool::kSlotBytes;
  context.SetTransport("ring");
  const uint64_t count = whole.count();
  const uint64_t parts = whole.has_out ? 2 * pool.threads() : 32;  // fixed for a reduction
  const uint64_t chunk_bytes =
      context.solo() ? kSlotBytes
                     : std::clamp(whole.host_bytes() / parts, kMinChunkBytes, kSlotBytes);
  const uint64_t chunk =
      chunk_bytes / (whole.host_bytes() / count) / kChunkAlignment * kChunkAlignment;
  const uint64_t chunks = (count + chunk - 1) / chunk;
  const auto run_chunk = [&](uint64_t first) {
    const uint64_t length = std::min(chunk, count - first);
    GF_RETURN_IF_ERROR(pool.WithSlot(context, [&](SharedRegion& slot) {
      Call call = {.spin = chunks == 1 && !context.solo() ? kShortSpin : absl::ZeroDuration()};
      if (chunks > 1) {
        call.headers[kPartHeader] = context.finished_calls() == 0 ? kFirstPart : kLaterPart;
        call.headers[kRingHeader] = pool.name();
      }
      GF_RETURN_IF_ERROR(RunInSlot(slot, whole.Part(first, length), first, call));
      if (chunks > 1) pool.SetBusyPools(call.NumberIn(kBusyRingsTrailer).value_or(1));
      return absl::OkStatus();
    }));
    context.Advance(operands_.host_bytes() / count * length);
    return absl::OkStatus();
  };

  std::atomic<uint64_t> next = 0;
  absl::Notification all_taken;
  const uint64_t threads = context.solo() ? 1 : std::min<uint64_t>(pool.threads(), chunks);
  return context.RunThreads(threads, [&](uint64_t thread) {
    while (!all_taken.HasBeenNotified()) {
      GF_RETURN_IF_ERROR(context.Check());
      // With many clients at work, more threads would only keep the daemon from its cores.
      if (std::cmp_greater_equal(thread, pool.fair_threads())) {
        all_taken.WaitForNotificationWithTimeout(absl::Milliseconds(20));
      } else if (const uint64_t index = next++; index < chunks) {
        if (index + 1 == chunks) all_taken.Notify();
        GF_RETURN_IF_ERROR(run_chunk(index * chunk));
      }
    }
    return absl::OkStatus();
  });
}

absl::Status Work::RunInSlot(SharedRegion& slot, Operands part, uint64_t first, Call& call) {
  const std::span result = part.out_memory();
  const std::span room = slot.mapping.bytes();
  const uint64_t padded = (part.count() + kChunkAlignment - 1) / kChunkAlignment * kChunkAlignment;
  const Stopwatch filling;
  uint64_t used = 0;
  for (Operand& array : part.all) {
    if (array.in_buffer()) continue;
    if (&array != part.out()) std::memcpy(&room[used], array.memory.data(), array.memory.size());
    array.MoveTo(slot.info.id, used);
    used += padded * array.element_size();
  }
  context.AddStaging(filling.elapsed());
  GF_RETURN_IF_ERROR(Send(part, first, call));
  if (result.empty()) return absl::OkStatus();
  context.has_output = true;
  const Stopwatch emptying;
  std::memcpy(result.data(), &room[*part.out()->offset], result.size());
  context.AddStaging(emptying.elapsed());
  return absl::OkStatus();
}

}  // namespace gpuferry
