#include "server/device/cuda/libraries/handle_pool.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "gpuferry/base/status_macros.h"

namespace gpuferry::server::on_cuda {

HandlePool::~HandlePool() { Destroy(idle_); }

void HandlePool::Destroy(Entries& entries) {
  for (; !entries.empty(); entries.pop_front()) {
    context_.Call("work on the GPU", cudaEventSynchronize, entries.front().done.get())
        .IgnoreError();
  }
}

HandlePool::Entries HandlePool::Take(const Request& request, Entries& evicted) {
  const auto has_room = [&] { return taken_weight_ + request.weight <= capacity_; };
  const absl::MutexLock lock(mutex_, absl::Condition(&has_room));
  taken_weight_ += request.weight;
  const auto matches = [&](const Entry& entry) { return entry.last.key == request.key; };
  // One that another stream is still busy with would make this stream wait.
  auto found = std::ranges::find_if(idle_, [&](const Entry& entry) {
    return matches(entry) &&
           (entry.last.stream == request.stream || cudaEventQuery(entry.done.get()) == cudaSuccess);
  });
  if (found == idle_.end() && taken_weight_ + idle_weight_ > capacity_) {
    found = std::ranges::find_if(idle_, matches);
  }
  Entries taken;
  const auto move = [&](Entries::iterator entry, Entries& to) {
    idle_weight_ -= entry->last.weight;
    to.splice(to.end(), idle_, entry);
  };
  if (found != idle_.end()) move(found, taken);
  while (taken_weight_ + idle_weight_ > capacity_) move(std::prev(idle_.end()), evicted);
  return taken;
}

absl::Status HandlePool::Prepare(const Request& request,
                                 absl::FunctionRef<absl::StatusOr<Handle>()> create,
                                 Entries& taken) {
  if (!taken.empty()) {
    return context_.Call("ordering two streams", cudaStreamWaitEvent, request.stream,
                         taken.front().done.get(), 0U);
  }
  cudaEvent_t event = nullptr;
  GF_RETURN_IF_ERROR(
      context_.Call("creating an event", cudaEventCreateWithFlags, &event, cudaEventDisableTiming));
  Entry entry = {request, nullptr, {event, {&context_}}};
  GF_ASSIGN_OR_RETURN(entry.handle, create());
  taken.push_back(std::move(entry));
  return absl::OkStatus();
}

absl::Status HandlePool::Use(const Request& request,
                             absl::FunctionRef<absl::StatusOr<Handle>()> create,
                             absl::FunctionRef<absl::Status(void*)> use) {
  // The libraries work on the thread's current device.
  GF_RETURN_IF_ERROR(context_.Call("selecting the GPU", [] { return cudaSuccess; }));
  Entries evicted;
  Entries taken = Take(request, evicted);
  Destroy(evicted);
  absl::Status status = Prepare(request, create, taken);
  if (status.ok()) {
    Entry& entry = taken.front();
    entry.last.stream = request.stream;
    status = use(entry.handle.get());
    status.Update(
        context_.Call("recording an event", cudaEventRecord, entry.done.get(), request.stream));
  }
  const absl::MutexLock lock(mutex_);
  taken_weight_ -= request.weight;
  if (!taken.empty()) idle_weight_ += request.weight;
  idle_.splice(idle_.begin(), taken);
  return status;
}

}  // namespace gpuferry::server::on_cuda
