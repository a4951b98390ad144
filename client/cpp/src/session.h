#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

#include "client/cpp/src/call.h"
#include "client/cpp/src/connections.h"
#include "client/cpp/src/lease_keeper.h"
#include "client/cpp/src/local_link.h"
#include "client/cpp/src/ring.h"
#include "gpuferry/buffer_info.h"
#include "gpuferry/options.h"

namespace gpuferry {

// Less ordinary memory than this goes as fast in a message.
inline constexpr uint64_t kMinLocalBytes = 128 * kKiB;

// A client's dealings with one daemon, which its buffers share. Thread-safe.
class Session {
 public:
  // The way to a daemon on this host.
  struct Local {
    explicit Local(std::unique_ptr<LocalLink> opened) : link(std::move(opened)), ring(*link) {}
    std::unique_ptr<LocalLink> link;
    Ring ring;
  };

  static absl::StatusOr<std::shared_ptr<Session>> Connect(
      const Endpoint& endpoint, const std::shared_ptr<Credentials>& credentials,
      const ClientOptions& client, const CallOptions& options);

  Session(const Endpoint& endpoint, const std::shared_ptr<Credentials>& credentials,
          const ClientOptions& options)
      : connections_(endpoint, credentials, options.connections, options.busy_wait),
        transport_(options.transport) {}

  // Asks the daemon who it is now. If it does not answer, the error says what to do.
  absl::StatusOr<v1::GetServerInfoResponse> Greet(const CallOptions& options);
  // As of the last greeting.
  std::string instance_id() const;
  // Of the protocol. It greets again if the daemon may have been replaced.
  absl::StatusOr<uint32_t> Revision(const CallOptions& options);
  // Whether the id is from this daemon, now or before a recent restart.
  bool Issued(const std::string& buffer_id) const;

  Connections& connections() { return connections_; }
  LeaseKeeper& keeper() { return *keeper_; }
  int max_streams() const { return max_streams_; }
  // For the next transfer: fewer while the daemon is crowded.
  int max_stripes() const { return std::max(1, max_streams_ / connections_.crowding()); }
  Transport transport() const { return transport_; }

  template <typename Response>
  absl::StatusOr<Response> Unary(const char* method, const google::protobuf::MessageLite& request,
                                 const CallOptions& options, Call::Kind kind = Call::kPlain) {
    return CallUnary<Response>(connections_, method, request, options, kind);
  }

  // Not for shared buffers. A pending one ends with the local session, if it is large enough for
  // one.
  absl::StatusOr<BufferInfo> CreateBuffer(const ArraySpec& spec, MemoryKind kind, bool pending,
                                          const CallOptions& options);
  // More than one needs revision 1.
  absl::Status FreeBuffers(std::span<const std::string> ids, const CallOptions& options);
  // Runs `allocate`, and once more if it lacked memory that queued frees or an idle ring held.
  absl::Status WithRoom(MemoryKind kind, const CallOptions& options,
                        absl::FunctionRef<absl::Status()> allocate);

  // The local session, which is opened if need be. Fails as LocalLink::Open does.
  absl::StatusOr<std::shared_ptr<Local>> OpenLocal(const CallOptions& options);
  // The local session if there is one, or null. Its daemon may have gone.
  std::shared_ptr<Local> local() const;

 private:
  Connections connections_;
  const Transport transport_;
  int max_streams_ = 1;

  mutable std::mutex mutex_;
  std::deque<std::string> instance_ids_ = {""};  // the newest first
  std::shared_ptr<Local> local_;
  absl::Status not_local_;
  absl::Time ask_again_ = absl::InfinitePast();
  uint32_t revision_ = 0;
  uint64_t breaks_when_greeted_ = 0;

  std::optional<LeaseKeeper> keeper_;  // last, since its thread uses the rest
};

// Rewords the failure of a first call that waited up to `timeout`, if no daemon answered it.
absl::Status ExplainSilence(Connections& connections, const absl::Status& failure,
                            absl::Duration timeout);

}  // namespace gpuferry
