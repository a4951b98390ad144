#include "client/cpp/src/local_work.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "absl/synchronization/notification.h"

#include "gpuferry/wire/conversions.h"

namespace gpuferry {
namespace {

// Less than this is not worth another thread and call.
constexpr uint64_t kMinChunkBytes = 1 * kMiB;
constexpr uint64_t kAlignment = 256;  // elements

absl::Status RunChunk(Operation& operation, const LocalWork& work, SharedRegion& slot,
                      uint64_t first, uint64_t count, absl::Duration spin) {
  std::vector<v1::BufferPosition> positions;
  const Stopwatch filling;
  uint64_t used = 0;
  for (const LocalArray& array : work.arrays) {
    v1::BufferPosition& position = positions.emplace_back(array.position);
    const uint64_t start = first * array.element_size;
    if (array.in_buffer()) {
      position.set_offset_bytes(position.offset_bytes() + start);
      continue;
    }
    position.set_buffer_id(slot.info.id);
    position.set_offset_bytes(used);
    if (!work.last_is_output || &array != &work.arrays.back()) {
      std::memcpy(&slot.mapping.bytes()[used], &array.memory[start], count * array.element_size);
    }
    used += (count + kAlignment - 1) / kAlignment * kAlignment * array.element_size;
  }
  operation.AddStaging(filling.elapsed());
  GF_RETURN_IF_ERROR(work.request(positions, first, count, spin));

  if (const LocalArray& out = work.arrays.back(); work.last_is_output && !out.in_buffer()) {
    operation.NoteOutput();
    const Stopwatch emptying;
    std::memcpy(const_cast<std::byte*>(&out.memory[first * out.element_size]),
                &slot.mapping.bytes()[positions.back().offset_bytes()], count * out.element_size);
    operation.AddStaging(emptying.elapsed());
  }
  return absl::OkStatus();
}

// Each thread fills a slot, has the daemon work on it and empties it. The threads are out of step,
// which is what overlaps the CPU's copies with the GPU's.
absl::Status RunThroughRing(Ring& ring, Operation& operation, const LocalWork& work,
                            uint64_t staged_per_element, uint64_t moved_per_element) {
  const uint64_t bytes = work.count * staged_per_element;
  // The last bits of a sum depend on the cuts, so a reduction's follow from its size alone.
  const uint64_t parts = work.last_is_output ? 2 * ring.threads() : 32;
  const uint64_t chunk_bytes = operation.solo()
                                   ? Ring::kSlotBytes
                                   : std::clamp(bytes / parts, kMinChunkBytes, Ring::kSlotBytes);
  const uint64_t chunk = chunk_bytes / staged_per_element / kAlignment * kAlignment;
  const uint64_t chunks = (work.count + chunk - 1) / chunk;
  const absl::Duration spin =
      chunks == 1 && !operation.solo() ? Call::kShortSpin : absl::ZeroDuration();
  if (chunks > 1) operation.BeginSeries(ring.crowd());
  std::atomic<uint64_t> next = 0;
  absl::Notification first_thread_ended;
  const auto run = [&](uint64_t thread) {
    while (true) {
      GF_RETURN_IF_ERROR(operation.Check());
      // With many clients at work, more threads would only keep the daemon from its cores.
      if (std::cmp_greater_equal(thread, ring.crowd().Share(ring.threads()))) {
        if (first_thread_ended.WaitForNotificationWithTimeout(absl::Milliseconds(20))) break;
        continue;
      }
      const uint64_t first = next.fetch_add(chunk);
      if (first >= work.count) break;
      const uint64_t count = std::min(chunk, work.count - first);
      GF_RETURN_IF_ERROR(ring.WithSlot(operation, [&](SharedRegion& slot) {
        return RunChunk(operation, work, slot, first, count, spin);
      }));
      operation.Advance(count * moved_per_element);
    }
    return absl::OkStatus();
  };
  return operation.RunThreads(std::min<uint64_t>(operation.solo() ? 1 : ring.threads(), chunks),
                              [&](uint64_t thread) {
                                absl::Status status = run(thread);
                                if (thread == 0) first_thread_ended.Notify();
                                return status;
                              });
}

// Points each input that the output overlaps in part at a copy, and returns the copies. Only here
// is it known that a pointer and a buffer are the same memory.
std::vector<std::vector<std::byte>> CopyOverlapped(const LocalLink& link, LocalWork& work) {
  const auto mapped = [&](const LocalArray& array) {
    const std::byte* start =
        array.in_buffer() ? link.AddressOf(array.position) : array.memory.data();
    return std::span(start, start == nullptr ? 0 : work.count * array.element_size);
  };
  std::vector<std::vector<std::byte>> copies;
  if (!work.last_is_output) return copies;
  const std::span out = mapped(work.arrays.back());
  for (LocalArray& array : work.arrays) {
    if (const std::span in = mapped(array); OverlapInPart(in, out))
      array = {array.element_size, copies.emplace_back(in.begin(), in.end())};
  }
  return copies;
}

}  // namespace

bool IsAboutSharing(const absl::Status& failure) {
  return !absl::IsCancelled(failure) && !absl::IsDeadlineExceeded(failure) &&
         !absl::IsUnavailable(failure) && !absl::IsInternal(failure);
}

v1::BufferView MakeView(const v1::BufferPosition& position, Dtype dtype, uint64_t count) {
  v1::BufferView view;
  view.set_buffer_id(position.buffer_id());
  view.set_offset_bytes(position.offset_bytes());
  *view.mutable_spec() = ToProto(ArraySpec{dtype, {count}});
  return view;
}

std::optional<absl::Status> TryLocally(Session& session, Operation& operation, LocalWork work) {
  uint64_t moved_per_element = 0;
  for (const LocalArray& array : work.arrays)
    moved_per_element += array.in_buffer() ? 0 : array.element_size;
  const uint64_t moved = work.count * moved_per_element;
  const Transport transport = session.transport();
  if (moved == 0 && std::ranges::any_of(work.arrays, &LocalArray::whole_shared)) {
    operation.SetTransport("shared");
  }
  if (transport == Transport::kGrpc || moved == 0) return std::nullopt;
  const auto fall_back = [&](const absl::Status& why) -> std::optional<absl::Status> {
    if (transport == Transport::kShared || !IsAboutSharing(why)) return why;
    operation.SetTransport("grpc", std::string(why.message()));
    return std::nullopt;
  };

  const auto shared = [&](const LocalArray& array) {
    const std::shared_ptr<Session::Local> open = session.local();
    return open && open->link->Find(array.memory);
  };
  if (moved < kMinLocalBytes && transport == Transport::kAuto &&
      std::ranges::none_of(work.arrays, shared)) {
    return std::nullopt;
  }
  const auto local = session.OpenLocal(operation.limits());
  if (!local.ok()) return fall_back(local.status());

  const auto copies = CopyOverlapped(*(*local)->link, work);
  uint64_t staged_per_element = 0;
  for (LocalArray& array : work.arrays) {
    if (array.in_buffer()) continue;
    const std::optional<v1::BufferPosition> found = (*local)->link->Find(array.memory);
    if (found && found->offset_bytes() % array.element_size == 0) {
      array.position = *found;
    } else {
      staged_per_element += array.element_size;
    }
  }
  if (staged_per_element > 0) {
    const Ring::Claim claim = (*local)->ring.MakeClaim();
    const absl::Status ready = session.WithRoom(MemoryKind::kShared, operation.limits(),
                                                [&] { return (*local)->ring.Prepare(operation); });
    // gRPC would read the originals.
    if (!ready.ok()) return copies.empty() ? fall_back(ready) : ready;
    operation.SetTransport("ring");
    return (*local)->link->Explain(
        RunThroughRing((*local)->ring, operation, work, staged_per_element, moved_per_element));
  }
  operation.SetTransport("shared");
  std::vector<v1::BufferPosition> positions(work.arrays.size());
  std::ranges::transform(work.arrays, positions.begin(), &LocalArray::position);
  GF_RETURN_IF_ERROR((*local)->link->Explain(work.request(
      positions, 0, work.count, operation.solo() ? absl::ZeroDuration() : Call::kLongSpin)));
  operation.Advance(moved);
  return absl::OkStatus();
}

}  // namespace gpuferry
