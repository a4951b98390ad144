#pragma once

#include <mutex>
#include <vector>

#include "grpcpp/channel.h"

#include "client/cpp/src/transport/carrier.h"

namespace gpuferry {

// Calls over gRPC, on several connections: a single one tops out at what one core can copy.
class GrpcCarrier final : public Carrier {
 public:
  GrpcCarrier(const Endpoint& endpoint, const std::shared_ptr<Credentials>& credentials,
              const ClientOptions& options)
      : Carrier(endpoint, credentials),
        busy_wait_(options.busy_wait),
        slots_(options.connections) {}

  uint64_t CountBreaks() override;
  absl::Status ExplainSilence(const absl::Status& failure, absl::Duration timeout) override;

 private:
  class Rpc;
  struct Slot {
    std::shared_ptr<grpc::Channel> channel;
    std::shared_ptr<const Credentials::Snapshot> credentials;
    int calls = 0;
  };

  absl::Status CarryUnary(CallContext& context, Call& call, const absl::Cord& request,
                          absl::Cord& reply) override;
  absl::Status CarryStream(CallContext& context, Call& call, Producer produce,
                           Consumer consume) override;
  absl::StatusOr<std::unique_ptr<Dialogue>> CarryDialogue(CallContext& context,
                                                          Call& call) override;
  int connections() const override { return static_cast<int>(slots_.size()); }

  // The first of the least busy, so that calls made one at a time share one connection. It counts
  // as busy for as long as it is held.
  std::shared_ptr<grpc::Channel> Take();
  std::shared_ptr<grpc::Channel> Open(const Credentials::Snapshot& files) const;
  // Puts gRPC's own failures in the user's terms.
  absl::Status Reword(const absl::Status& status) const;

  const bool busy_wait_;
  std::mutex mutex_;
  std::vector<Slot> slots_;
  uint64_t breaks_ = 0;
};

}  // namespace gpuferry
