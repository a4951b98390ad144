#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "client/cpp/src/transport/call_context.h"
#include "client/cpp/src/transport/credentials.h"
#include "client/cpp/src/transport/endpoint.h"
#include "gpuferry/base/cpus.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/chunk_codec.h"

namespace gpuferry {

// How long to wait by spinning, where the client allows it: for most calls; and for those that
// leave this process nothing else to do.
inline constexpr absl::Duration kShortSpin = absl::Microseconds(500);
inline constexpr absl::Duration kLongSpin = SpinPermit::kLongest;

// One RPC, apart from its messages.
struct Call {
  // How long it may go on after its context has ended.
  absl::Duration grace() const { return absl::Seconds(changes_buffer ? 1 : 0); }
  std::optional<int> NumberIn(const char* trailer) const;
  // Repeats `attempt` at this call, for a while, if the daemon is too busy to start it.
  absl::Status WhenAdmitted(absl::FunctionRef<absl::Status()> attempt);

  const char* method = nullptr;  // one of GpuFerry's, or a whole path
  // Cancelled outright, such a call could leave a buffer whose id nobody knows, or still be
  // writing when the user's next call starts.
  bool changes_buffer = false;
  absl::Duration spin = kShortSpin;
  // Where a carrier may receive that many bytes of a stream's next `data`, to save a copy; or null.
  std::function<std::byte*(uint64_t)> landing;
  std::map<std::string, std::string> headers;
  std::map<std::string, std::string> trailers;
};

// A stream that its caller drives, one message at a time. Destroying it ends the call.
class Dialogue {
 public:
  virtual ~Dialogue() = default;
  // Waits for room to send, and then for an answer if `reply` is given. An error is the last.
  virtual absl::Status Say(const absl::Cord& request, absl::Cord* reply) = 0;
};

// Marks a refusal for NeedsWholeArrays.
absl::Status MarkWholeArrays(absl::Status refusal);

// Takes calls to one daemon, on the caller's thread. A subclass only moves messages and metadata;
// what the metadata means is decided here. Thread-safe.
class Carrier {
 public:
  // Gives the next message, or nothing after the last.
  using Producer = absl::FunctionRef<std::optional<absl::Cord>()>;
  // An error cancels the call and becomes its result.
  using Consumer = absl::FunctionRef<absl::Status(const absl::Cord&)>;

  // Connects on the first call.
  static std::unique_ptr<Carrier> For(const Endpoint& endpoint,
                                      const std::shared_ptr<Credentials>& credentials,
                                      const ClientOptions& options);

  Carrier(Endpoint endpoint, std::shared_ptr<Credentials> credentials)
      : endpoint_(std::move(endpoint)), credentials_(std::move(credentials)) {}
  virtual ~Carrier() = default;

  absl::Status Unary(CallContext& context, Call& call, const absl::Cord& request,
                     google::protobuf::MessageLite& response);
  // Sends and receives at once.
  absl::Status Stream(CallContext& context, Call& call, Producer produce, Consumer consume);
  // Both arguments must outlive it. Each message goes by the context's limits at that time.
  absl::StatusOr<std::unique_ptr<Dialogue>> Open(CallContext& context, Call& call);
  // A unary call with a context of its own.
  template <typename Response>
  absl::StatusOr<Response> Ask(Call call, const google::protobuf::MessageLite& request,
                               const CallOptions& options) {
    CallContext context(options);
    Response response;
    GF_RETURN_IF_ERROR(Unary(context, call, Serialize(request), response));
    return response;
  }

  // Tells it which daemon has answered a greeting.
  virtual void Meet(const v1::GetServerInfoResponse& /*daemon*/) {}
  // FAILED_PRECONDITION says why no direct connection can be made.
  virtual absl::Status CheckDirect(CallContext& /*context*/) {
    return absl::FailedPreconditionError("this client's transport is grpc");
  }
  // Grows when a connection is found down, after which another daemon may answer.
  virtual uint64_t CountBreaks() = 0;
  // Rewords the failure of a first call that waited up to `timeout`, if no daemon answered it.
  virtual absl::Status ExplainSilence(const absl::Status& failure, absl::Duration timeout) = 0;

  const Endpoint& endpoint() const { return endpoint_; }
  Credentials& credentials() const { return *credentials_; }
  // Whether the last call that ended was given up on.
  bool silent() const { return silent_; }
  // What to divide the number of stripes by; see kQueueTrailer. It is forgotten after a while.
  int crowding() const { return Clock::now() < crowded_until_.load() ? crowding_.load() : 1; }

 private:
  friend class DirectCarrier;  // which hands calls on to its fallback
  using Clock = std::chrono::steady_clock;

  // These fill in the trailers, and end within the call's grace once the context's Check fails.
  virtual absl::Status CarryUnary(CallContext& context, Call& call, const absl::Cord& request,
                                  absl::Cord& reply) = 0;
  virtual absl::Status CarryStream(CallContext& context, Call& call, Producer produce,
                                   Consumer consume) = 0;
  virtual absl::StatusOr<std::unique_ptr<Dialogue>> CarryDialogue(CallContext& context,
                                                                  Call& call) = 0;
  virtual int connections() const = 0;

  absl::Status Attempt(CallContext& context, Call& call, absl::FunctionRef<absl::Status()> carry);

  const Endpoint endpoint_;
  const std::shared_ptr<Credentials> credentials_;
  std::string ttl_;  // the value of kTtlHeader, or empty
  std::atomic<bool> silent_ = false;
  std::atomic<int> crowding_ = 1;
  std::atomic<Clock::time_point> crowded_until_;
};

}  // namespace gpuferry
