#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"

#include "client/cpp/src/connections.h"
#include "client/cpp/src/lease_keeper.h"
#include "client/cpp/src/operation.h"
#include "gpuferry/base/mapping.h"
#include "gpuferry/base/unique_fd.h"
#include "gpuferry/buffer_info.h"
#include "gpuferry/options.h"
#include "gpuferry/v1/gpuferry.pb.h"

namespace gpuferry {

// A shared buffer, and this process's view of it.
struct SharedRegion {
  BufferInfo info;
  Mapping mapping;
};

// A local session with a daemon on this host. Destroying it frees its buffers in the daemon;
// their mappings stay valid. Thread-safe.
class LocalLink {
 public:
  // FAILED_PRECONDITION, with the reason, if memory cannot be shared with this daemon.
  static absl::StatusOr<std::unique_ptr<LocalLink>> Open(Connections& connections,
                                                         LeaseKeeper& keeper,
                                                         const CallOptions& options);

  LocalLink(Connections& connections, LeaseKeeper& keeper, std::string session_id, UniqueFd socket)
      : connections_(connections),
        keeper_(keeper),
        session_id_(std::move(session_id)),
        socket_(std::move(socket)) {}

  const std::string& session_id() const { return session_id_; }

  // False once the daemon has gone, and in a forked child, which must not fill its parent's ring.
  bool IsOpen() const;
  // Turns the failure of work on this link into UNAVAILABLE if the link has closed meanwhile. A
  // restarted daemon would only say that it knows no such slot.
  absl::Status Explain(absl::Status status) const;

  absl::StatusOr<SharedRegion> Create(const ArraySpec& spec, const CallOptions& options);
  // One of these two must precede the unmapping of a region.
  void FreeLater(const std::string& id);
  void Forget(const std::string& id);

  // Where `bytes` lie, if that is inside one of this session's buffers.
  std::optional<v1::BufferPosition> Find(std::span<const std::byte> bytes) const;
  // The reverse, or null.
  const std::byte* AddressOf(const v1::BufferPosition& position) const;

 private:
  struct Extent {
    std::string id;
    std::span<const std::byte> bytes;
  };

  absl::StatusOr<Mapping> Map(const BufferInfo& info, const Operation& operation);

  Connections& connections_;
  LeaseKeeper& keeper_;
  const std::string session_id_;
  const UniqueFd socket_;
  const pid_t pid_ = getpid();
  std::timed_mutex socket_mutex_;
  int unanswered_ = 0;
  mutable std::mutex mutex_;
  std::map<uintptr_t, Extent> extents_;  // by address
};

}  // namespace gpuferry
