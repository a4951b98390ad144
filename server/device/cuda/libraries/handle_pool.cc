#include "server/device/cuda/libraries/handle_pool.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "gpuferry/base/status_macros.h"

namespace gpuferry::server::on_cuda {

HandlePool::~HandlePool() { Destroy(std::move(idle_)); }

void HandlePool::Destroy(Entries entries) {
  for (; !entries.empty(); entries.pop_front()) {
    context_.Call("work on the GPU", cudaEventSynchronize, entries.front().done.get())
        .IgnoreError();
  }
}

HandlePool::Entries HandlePool::Take(const Request& request) {
  const absl::MutexLock lock(mutex_);
  // One that another stream is still busy with would make this stream wait.
  auto found = std::ranges::find_if(idle_, [&](const Entry& entry) {
    return entry.last.key == request.key &&
           (entry.last.stream == request.stream || cudaEventQuery(entry.done.get()) == cudaSuccess);
  });
  // That is better than making one more only to destroy another, which waits for the whole GPU.
  if (found == idle_.end() && idle_weight_ + request.weight > capacity_) {
    for (auto entry = idle_.begin(); entry != idle_.end(); ++entry) {
      if (entry->last.key == request.key) found = entry;  // The oldest is free soonest.
    }
  }
  Entries taken;
  if (found == idle_.end()) return taken;
  idle_weight_ -= found->last.weight;
  taken.splice(taken.end(), idle_, found);
  return taken;
}

HandlePool::Entries HandlePool::Return(Entries taken) {
  if (taken.empty() || taken.front().last.weight > capacity_) return taken;
  const absl::MutexLock lock(mutex_);
  idle_weight_ += taken.front().last.weight;
  idle_.splice(idle_.begin(), taken);
  Entries evicted;
  while (idle_weight_ > capacity_) {
    idle_weight_ -= idle_.back().last.weight;
    evicted.splice(evicted.end(), idle_, std::prev(idle_.end()));
  }
  return evicted;
}

absl::Status HandlePool::Prepare(const Request& request,
                                 absl::FunctionRef<absl::StatusOr<Handle>()> create,
                                 Entries& taken) {
  if (!taken.empty()) {
    return context_.Call("ordering two streams", cudaStreamWaitEvent, request.stream,
                         taken.front().done.get(), 0U);
  }
  cudaEvent_t event = nullptr;
  GF_RETURN_IF_ERROR(context_.CallFirst("creating an event", cudaEventCreateWithFlags, &event,
                                        cudaEventDisableTiming));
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
  Entries taken = Take(request);
  absl::Status status = Prepare(request, create, taken);
  if (status.ok()) {
    Entry& entry = taken.front();
    entry.last.stream = request.stream;
    status = use(entry.handle.get());
    status.Update(
        context_.Call("recording an event", cudaEventRecord, entry.done.get(), request.stream));
  }
  Destroy(Return(std::move(taken)));
  return status;
}

}  // namespace gpuferry::server::on_cuda
