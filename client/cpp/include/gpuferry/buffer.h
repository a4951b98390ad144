#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"

#include "gpuferry/buffer_info.h"

namespace gpuferry {

class Session;

// Owns a buffer in the daemon: keeps it from expiring, and frees it when destroyed. It may
// outlive its Client. Const use is thread-safe.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept = default;
  Buffer& operator=(Buffer other) noexcept;
  ~Buffer();

  const BufferInfo& info() const { return info_; }
  const std::string& id() const { return info_.id; }
  operator const BufferInfo&() const { return info_; }

  // Frees it now, and reports the error that the destructor would swallow.
  absl::Status Free();

  // Gives up ownership. The buffer stays in the daemon until it is freed by id or expires.
  BufferInfo Release();

 private:
  friend class Client;
  Buffer(std::shared_ptr<Session> session, BufferInfo info);

  std::shared_ptr<Session> session_;
  BufferInfo info_;
};

}  // namespace gpuferry
