#pragma once

#include <deque>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

#include "gpuferry/base/unique_fd.h"
#include "gpuferry/timing.h"
#include "gpuferry/v1/gpuferry.pb.h"
#include "server/rpc/shm/ring_census.h"
#include "server/rpc/shm_sessions.h"

namespace gpuferry::server {

// Hands shared buffers to clients on this host, and frees them when their client goes.
// docs/shared-memory.md has the exchange. Thread-safe.
class ShmServer final : public ShmSessions {
 public:
  // Listens on each of `paths`, and on a random name in the abstract namespace.
  static absl::StatusOr<std::unique_ptr<ShmServer>> Start(BufferTable& buffers,
                                                          const std::vector<std::string>& paths);

  explicit ShmServer(BufferTable& buffers) : buffers_(buffers) {}
  ~ShmServer() override;

  v1::OpenLocalSessionResponse OfferSession(const Account& account) override;
  absl::StatusOr<BufferInfo> CreateBuffer(const Caller& caller, const std::string& session_id,
                                          const ArraySpec& spec) override;
  absl::StatusOr<BufferInfo> PublishPending(const BufferRef& buffer,
                                            const std::string& session_id) override;
  void Forget(const Account& account, const std::string& session_id,
              const std::string& buffer_id) override;
  void EndAllOf(const Account& account) override;
  size_t CountBusyRings(std::string_view ring) override { return rings_.Count(ring); }

 private:
  struct Listener {
    std::string name;
    UniqueFd socket;
  };
  struct Offer {
    v1::OpenLocalSessionResponse secrets;
    std::string identity;
    Stopwatch age;
  };
  struct Connection {
    UniqueFd socket;
    std::string session_id;  // empty until the client has shown a ticket
    Stopwatch age;
  };
  struct Session {
    std::string identity;
    int socket = -1;                                       // its connection's
    absl::flat_hash_map<std::string, UniqueFd> unfetched;  // by buffer id
  };

  // Null unless the session is open and is that account's.
  Session* Find(const Account& account, const std::string& session_id)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Listen(const std::string& name);
  void ServeUntilStopped();
  // An error closes the connection.
  absl::Status Answer(Connection& connection);
  void Close(Connection& connection);

  BufferTable& buffers_;
  std::vector<Listener> listeners_;
  UniqueFd stop_;
  RingCensus rings_;
  absl::Mutex mutex_;
  std::deque<Offer> offers_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, Session> sessions_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace gpuferry::server
