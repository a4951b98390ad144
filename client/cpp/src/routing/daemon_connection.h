#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "client/cpp/src/routing/lease_keeper.h"
#include "client/cpp/src/transport/carrier.h"
#include "client/cpp/src/transport/shm/shm_session.h"
#include "gpuferry/buffer.h"

namespace gpuferry {

// Less ordinary memory than this goes as fast in a message.
inline constexpr uint64_t kMinSharedBytes = 128 * kKiB;

// A client's dealings with one daemon, which its buffers share. Thread-safe.
class DaemonConnection : public std::enable_shared_from_this<DaemonConnection> {
 public:
  static absl::StatusOr<std::shared_ptr<DaemonConnection>> Connect(std::unique_ptr<Carrier> carrier,
                                                                   const ClientOptions& client,
                                                                   const CallOptions& options);

  DaemonConnection(std::unique_ptr<Carrier> carrier, const ClientOptions& client)
      : carrier_(std::move(carrier)),
        transport_(client.transport),
        asks_for_ttl_(client.buffer_ttl != absl::ZeroDuration()) {}

  // Asks the daemon who it is now. If it does not answer, the error says what to do.
  absl::StatusOr<v1::GetServerInfoResponse> Greet(const CallOptions& options);
  // As of the last greeting.
  std::string instance_id() const;
  // Of the protocol. It greets again if the daemon may have been replaced.
  absl::StatusOr<uint32_t> Revision(const CallOptions& options);
  // Fails if the daemon has been replaced by one that would ignore the TTL that is asked for.
  absl::Status CheckKeepsTtl(const CallOptions& options) {
    return asks_for_ttl_ ? Revision(options).status() : absl::OkStatus();
  }
  // Whether the id is from this daemon, now or before a recent restart.
  bool Issued(const std::string& buffer_id) const;

  Carrier& carrier() { return *carrier_; }
  LeaseKeeper& keeper() { return *keeper_; }
  int max_streams() const { return max_streams_; }
  // For the next transfer: fewer while the daemon is crowded.
  int max_stripes() const { return std::max(1, max_streams_ / carrier_->crowding()); }
  Transport transport() const { return transport_; }

  // A pending one ends with the local session, if it is large enough for one.
  absl::StatusOr<Buffer> CreateBuffer(const ArraySpec& spec, MemoryKind kind, bool pending,
                                      const CallOptions& options);
  // For a computation to fill. It is pending, if the daemon allows that.
  absl::StatusOr<Buffer> CreateResult(const ArraySpec& spec, const CallOptions& options);
  // Takes a buffer that a call has just made.
  absl::StatusOr<Buffer> Own(const v1::Buffer& made);
  // More than one needs revision 1.
  absl::Status FreeBuffers(std::span<const std::string> ids, const CallOptions& options);

  // Runs `allocate`, and once more if it lacked memory that queued frees or an idle ring held.
  template <typename Allocate>
  auto WithRoom(MemoryKind kind, const CallOptions& options, Allocate allocate) {
    const bool had_frees = keeper_->has_frees();
    auto made = allocate();
    if (!absl::IsResourceExhausted(made.status())) return made;
    const std::shared_ptr<ShmSession> open = shm();
    const bool gave_way = kind != MemoryKind::kDevice && open && open->slots().GiveWay();
    if (!had_frees && !gave_way) return made;
    keeper_->AwaitFrees(options);
    return allocate();
  }

  // Whether this much ordinary memory should try the ring.
  bool PrefersRing(uint64_t bytes) const {
    return transport_ == Transport::kAuto ? bytes >= kMinSharedBytes
                                          : transport_ == Transport::kShared && bytes > 0;
  }
  // The local session, which is opened if need be. Fails as ShmSession::Open does.
  absl::StatusOr<std::shared_ptr<ShmSession>> OpenShm(const CallOptions& options);
  // The local session if there is one, or null. Its daemon may have gone.
  std::shared_ptr<ShmSession> shm() const;
  absl::StatusOr<SharedSlotPool::Claim> ClaimRing(ShmSession& session, CallContext& context);

 private:
  const std::unique_ptr<Carrier> carrier_;
  const Transport transport_;
  const bool asks_for_ttl_;
  int max_streams_ = 1;

  mutable std::mutex mutex_;
  std::deque<std::string> instance_ids_ = {""};  // the newest first
  std::shared_ptr<ShmSession> shm_;
  absl::Status why_no_shm_;
  absl::Time ask_again_ = absl::InfinitePast();
  uint32_t revision_ = 0;
  uint64_t breaks_when_greeted_ = 0;

  std::optional<LeaseKeeper> keeper_;  // last, since its thread uses the rest
};

}  // namespace gpuferry
