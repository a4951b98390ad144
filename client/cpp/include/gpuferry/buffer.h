#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "absl/status/status.h"

#include "gpuferry/buffer_info.h"

namespace gpuferry {

class DaemonConnection;
struct SharedRegion;

// Owns a buffer in the daemon: keeps it from expiring, and queues its free when destroyed. It may
// outlive its Client. The last of them to go waits for the queue, through up to 5 s of silence, or
// 1 s after a call that was given up on. Const use is thread-safe.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept = default;
  Buffer& operator=(Buffer other) noexcept;
  ~Buffer();

  const BufferInfo& info() const { return info_; }
  const std::string& id() const { return info_.id; }
  operator const BufferInfo&() const { return info_; }

  // A shared buffer's memory in this process; empty for other kinds. It is valid until the buffer
  // is freed or released, even if the daemon goes.
  std::span<std::byte> bytes() const;
  // Likewise, but also empty unless T is the buffer's dtype.
  template <typename T>
  std::span<T> values() const {
    if (DtypeOf<T>() != info_.spec.dtype) return {};
    return {reinterpret_cast<T*>(bytes().data()), bytes().size() / sizeof(T)};
  }

  // Frees it now. If the daemon does not answer in 5 s, this fails and the free is queued.
  absl::Status Free();

  // Gives up ownership. The buffer stays in the daemon until it is freed by id or expires; a
  // shared one, until the Client and its copies and buffers are gone.
  BufferInfo Release();

 private:
  friend class DaemonConnection;
  Buffer(std::shared_ptr<DaemonConnection> daemon, BufferInfo info,
         std::shared_ptr<SharedRegion> region = nullptr);

  std::shared_ptr<DaemonConnection> daemon_;
  BufferInfo info_;
  std::shared_ptr<SharedRegion> region_;
};

}  // namespace gpuferry
