#pragma once

#include <cstdint>
#include <list>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

#include "server/device/cuda/context.h"
#include "server/expr/graph/layout.h"

namespace gpuferry::server::on_cuda {

// Keeps a bounded number of a library's idle handles or plans, and drops the least recently used.
// One is neither destroyed nor used by another stream until the work that was queued with it has
// ended. Thread-safe.
class HandlePool {
 public:
  using Handle = std::shared_ptr<void>;

  struct Request {
    Extents key;     // Handles with equal keys are interchangeable.
    int weight = 1;  // against the capacity; a heavier one is not kept
    cudaStream_t stream;
  };

  HandlePool(CudaContext& context, int capacity) : context_(context), capacity_(capacity) {}
  ~HandlePool();

  // `use` queues work on the stream. It may take long, so nobody waits for a handle that is in use.
  absl::Status Use(const Request& request, absl::FunctionRef<absl::StatusOr<Handle>()> create,
                   absl::FunctionRef<absl::Status(void* handle)> use);

 private:
  struct Entry {
    Request last;
    Handle handle;
    CudaOwner<cudaEvent_t, cudaEventDestroy> done;
  };
  using Entries = std::list<Entry>;

  // Gives the entry to use, if there is one.
  Entries Take(const Request& request);
  // Gives those that have to go.
  Entries Return(Entries taken);
  absl::Status Prepare(const Request& request, absl::FunctionRef<absl::StatusOr<Handle>()> create,
                       Entries& taken);
  void Destroy(Entries entries);

  CudaContext& context_;
  const int capacity_;
  absl::Mutex mutex_;
  Entries idle_;  // the most recently used first
  int idle_weight_ = 0;
};

}  // namespace gpuferry::server::on_cuda
