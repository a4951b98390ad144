#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <span>

#include "client/cpp/src/transport/carrier.h"
#include "client/cpp/src/transport/shm/shared_slot_pool.h"
#include "gpuferry/base/unique_fd.h"

namespace gpuferry {

// A local session with a daemon on this host. Destroying it frees its buffers in the daemon;
// their mappings stay valid. Thread-safe.
class ShmSession {
 public:
  using QueueFree = std::function<void(const BufferInfo&)>;

  // FAILED_PRECONDITION, with the reason, if memory cannot be shared with this daemon.
  static absl::StatusOr<std::shared_ptr<ShmSession>> Open(Carrier& carrier, QueueFree queue_free,
                                                          const CallOptions& options);

  ShmSession(Carrier& carrier, QueueFree queue_free, std::string id, UniqueFd socket)
      : carrier_(carrier),
        queue_free_(std::move(queue_free)),
        id_(std::move(id)),
        socket_(std::move(socket)) {}

  const std::string& id() const { return id_; }
  SharedSlotPool& slots() { return slots_; }

  // False once the daemon has gone, and in a forked child, which must not fill its parent's ring.
  bool IsOpen() const;
  // Turns the failure of work in this session into UNAVAILABLE if it has closed meanwhile. A
  // restarted daemon would only say that it knows no such slot.
  absl::Status Explain(absl::Status status) const;

  absl::StatusOr<SharedRegion> Create(const ArraySpec& spec, const CallOptions& options);
  // One of these two must precede the unmapping of a region.
  void FreeLater(const BufferInfo& buffer);
  void Forget(const std::string& id);

  // Where `bytes` lie, if that is inside one of this session's buffers.
  std::optional<v1::BufferPosition> Find(std::span<const std::byte> bytes) const;
  // A buffer's memory, which is empty unless it is one of this session's.
  std::span<const std::byte> MemoryOf(const std::string& id) const;

 private:
  struct Extent {
    std::string id;
    std::span<const std::byte> bytes;
  };

  absl::StatusOr<Mapping> Map(const BufferInfo& info, const CallOptions& options);

  Carrier& carrier_;
  const QueueFree queue_free_;
  const std::string id_;
  const UniqueFd socket_;
  const pid_t pid_ = getpid();
  std::timed_mutex socket_mutex_;
  int unanswered_ = 0;
  mutable std::mutex mutex_;
  std::map<uintptr_t, Extent> extents_;  // by address
  SharedSlotPool slots_{*this};
};

}  // namespace gpuferry
