// The connections, and the choice between them and the fallback. direct_calls.cc runs the calls.

#include "client/cpp/src/transport/direct/direct_carrier.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace gpuferry {
namespace {

constexpr size_t kMaxIdleConnections = 64;
// Until the next try after a failed greeting; and after a quick failure on a way that works.
constexpr absl::Duration kRefusalLasts = absl::Minutes(1);
constexpr absl::Duration kHiccup = absl::Seconds(1);

// Between calls a daemon sends nothing, unless it closes the connection.
bool IsClosed(const std::unique_ptr<FrameSocket>& connection) {
  return connection->socket().Wait(/*to_read=*/false, /*to_write=*/false, absl::ZeroDuration());
}

}  // namespace

DirectCarrier::DirectCarrier(std::unique_ptr<Carrier> fallback,
                             const std::shared_ptr<Credentials>& credentials,
                             const ClientOptions& options)
    : Carrier(fallback->endpoint(), credentials),
      fallback_(std::move(fallback)),
      required_(options.transport == Transport::kDirect),
      busy_wait_(options.busy_wait),
      connect_timeout_(options.connect_timeout) {}

void DirectCarrier::Meet(const v1::GetServerInfoResponse& daemon) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(instance_id_, daemon.instance_id()) == daemon.instance_id()) return;
  idle_.clear();
  ++generation_;
  proven_ = false;
  const std::string proxy = endpoint().proxy();
  refusal_ = !daemon.accepts_direct() ? "the daemon is too old for them, or has --no-direct"
             : !proxy.empty()         ? "the way to the daemon leads through the proxy " + proxy
                                      : "";
  try_again_ = refusal_.empty() ? absl::InfinitePast() : absl::InfiniteFuture();
}

absl::Status DirectCarrier::CheckDirect(CallContext& context) {
  const uint64_t generation = generation_;
  GF_ASSIGN_OR_RETURN(Connection connection, Connect(context));
  Return(std::move(connection), generation);
  return absl::OkStatus();
}

uint64_t DirectCarrier::CountBreaks() {
  const std::lock_guard lock(mutex_);
  DropClosed();
  return breaks_ + fallback_->CountBreaks();
}

absl::StatusOr<DirectCarrier::Connection> DirectCarrier::Take(CallContext& context,
                                                              const Call& call) {
  // On a connection that both have, either process could get the other's reply.
  if (getpid() != process_)
    return absl::FailedPreconditionError("a client cannot be used after fork");
  if (std::string_view(call.method) == "GetServerInfo") return nullptr;
  absl::StatusOr<Connection> connection = Connect(context);
  if (connection.ok()) context.SetCarrier("direct", "", /*is_transport=*/required_);
  if (!absl::IsFailedPrecondition(connection.status())) return connection;
  const std::string why(connection.status().message());
  if (required_) {
    const std::lock_guard lock(mutex_);
    return absl::Status(
        proven_ ? absl::StatusCode::kUnavailable : absl::StatusCode::kFailedPrecondition,
        absl::StrCat("no direct connections to ", endpoint().ToString(), ": ", why));
  }
  context.SetCarrier("grpc", why);
  return nullptr;
}

absl::StatusOr<DirectCarrier::Connection> DirectCarrier::Connect(CallContext& context) {
  std::unique_lock lock(mutex_);
  DropClosed();
  if (!idle_.empty()) {
    Connection connection = std::move(idle_.back());
    idle_.pop_back();
    return connection;
  }
  if (absl::Now() < try_again_) return absl::FailedPreconditionError(refusal_);
  // Once the way is known to be clear, a slow answer only means a busy link.
  absl::Duration patience = proven_ ? kMaxSilence / 2 : connect_timeout_;
  if (!proven_ && !required_)  // Leave time for the fallback.
    patience = std::min(patience, (context.limits().deadline - absl::Now()) / 2);
  std::string expected = instance_id_;
  lock.unlock();

  const Stopwatch watch;
  absl::StatusOr<Dialled> dialled = Dial(endpoint(), credentials(), context, patience);
  if (!dialled.ok() && !absl::IsFailedPrecondition(dialled.status())) return dialled.status();
  const bool hiccup = watch.elapsed() < kHiccup;
  if (!dialled.ok() || dialled->instance_id != expected) {
    // It may have restarted, or be gone behind a tunnel.
    GF_ASSIGN_OR_RETURN(expected, Greet(context));
  }
  lock.lock();
  if (dialled.ok() && dialled->instance_id == expected) {
    proven_ = true;
    return std::move(dialled->connection);
  }
  const std::string why(dialled.ok() ? "another daemon answered, perhaps behind a balancer"
                                     : dialled.status().message());
  if (const absl::Time until = absl::Now() + (hiccup && proven_ ? kHiccup : kRefusalLasts);
      !required_ && try_again_ < until) {
    refusal_ = why;
    try_again_ = until;
  }
  return absl::FailedPreconditionError(why);
}

absl::StatusOr<std::string> DirectCarrier::Greet(CallContext& context) {
  Call call = {"GetServerInfo"};
  v1::GetServerInfoResponse daemon;
  GF_RETURN_IF_ERROR(fallback_->Unary(context, call, {}, daemon));
  Meet(daemon);
  return daemon.instance_id();
}

void DirectCarrier::Return(Connection connection, uint64_t generation) {
  const std::lock_guard lock(mutex_);
  if (generation == generation_ && idle_.size() < kMaxIdleConnections)
    idle_.push_back(std::move(connection));
}

void DirectCarrier::NoteBreak() {
  const std::lock_guard lock(mutex_);
  ++breaks_;
  idle_.clear();  // They are likely to be dead too, and each would take a call to find out.
}

void DirectCarrier::DropClosed() {
  for (; !idle_.empty() && IsClosed(idle_.back()); ++breaks_) idle_.pop_back();
}

}  // namespace gpuferry
