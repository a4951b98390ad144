#pragma once

#include <unistd.h>

#include <mutex>
#include <vector>

#include "client/cpp/src/transport/carrier.h"
#include "client/cpp/src/transport/direct/dial.h"

namespace gpuferry {

// Calls over direct connections, one call at a time on each. Greetings go through `fallback`, and
// so does every call while no direct connection can be made.
class DirectCarrier final : public Carrier {
 public:
  DirectCarrier(std::unique_ptr<Carrier> fallback, const std::shared_ptr<Credentials>& credentials,
                const ClientOptions& options);

  void Meet(const v1::GetServerInfoResponse& daemon) override;
  absl::Status CheckDirect(CallContext& context) override;
  uint64_t CountBreaks() override;
  absl::Status ExplainSilence(const absl::Status& failure, absl::Duration timeout) override {
    return fallback_->ExplainSilence(failure, timeout);
  }

 private:
  class Rpc;
  using Connection = std::unique_ptr<FrameSocket>;

  absl::Status CarryUnary(CallContext& context, Call& call, const absl::Cord& request,
                          absl::Cord& reply) override;
  absl::Status CarryStream(CallContext& context, Call& call, Producer produce,
                           Consumer consume) override;
  absl::StatusOr<std::unique_ptr<Dialogue>> CarryDialogue(CallContext& context,
                                                          Call& call) override;
  int connections() const override { return fallback_->connections(); }

  // Null if the call is to go through the fallback.
  absl::StatusOr<Connection> Take(CallContext& context, const Call& call);
  // FAILED_PRECONDITION says why there can be none.
  absl::StatusOr<Connection> Connect(CallContext& context);
  // Gives the instance id of the daemon that the fallback reaches now.
  absl::StatusOr<std::string> Greet(CallContext& context);
  // `generation` is as it was before the connection was taken.
  void Return(Connection connection, uint64_t generation);
  void NoteBreak();
  void DropClosed();  // needs the lock

  const std::unique_ptr<Carrier> fallback_;
  const bool required_;
  const bool busy_wait_;
  const absl::Duration connect_timeout_;
  const pid_t process_ = getpid();

  std::mutex mutex_;
  std::vector<Connection> idle_;
  std::string instance_id_;  // of the daemon that the fallback reaches
  bool proven_ = false;      // A direct connection has reached it too.
  std::string refusal_;      // why none can
  absl::Time try_again_ = absl::InfinitePast();
  uint64_t breaks_ = 0;
  std::atomic<uint64_t> generation_ = 0;  // counts the daemons that it has met
};

}  // namespace gpuferry
