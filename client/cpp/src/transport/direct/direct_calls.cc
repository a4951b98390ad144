#include <sys/socket.h>

#include <algorithm>
#include <system_error>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

#include "client/cpp/src/transport/direct/direct_carrier.h"
#include "gpuferry/base/sleep.h"
#include "gpuferry/base/text.h"

namespace gpuferry {

// One call. It has its connection to itself, and cancels by closing it.
class DirectCarrier::Rpc final : public Dialogue {
 public:
  Rpc(DirectCarrier& carrier, uint64_t generation, Connection connection, CallContext& context,
      Call& call)
      : carrier_(carrier),
        generation_(generation),
        connection_(std::move(connection)),
        context_(context),
        call_(call) {
    connection_->Queue(Frame::Call(call.method, call.headers,
                                   context.limits().deadline + call.grace() - absl::Now()));
  }

  ~Rpc() override {
    if (heart_.joinable()) {
      heart_ = {};
      give_up_ = absl::Now() + absl::Milliseconds(250);  // A backlog is cancelled.
      if (!end_) connection_->Queue(Frame::End());
      Run([](const absl::Cord&) { return absl::OkStatus(); }, [] { return false; });
    }
    if (reusable_ && !connection_->sending() && !connection_->receiving()) {
      carrier_.Return(std::move(connection_), generation_);
      return;
    }
    // A reset overtakes what has not been sent yet. A forked child may share the descriptor.
    const linger at_once = {.l_onoff = 1};
    setsockopt(connection_->socket().fd(), SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
    shutdown(connection_->socket().fd(), SHUT_RDWR);
  }

  absl::Status Unary(const absl::Cord& request, absl::Cord& reply) {
    connection_->Queue(Frame::Message(request, 0));
    Run(Into<absl::Cord>{reply}, [] { return false; }, call_.spin);
    return *end_;
  }

  absl::Status Stream(Producer produce, Consumer consume) {
    const uint32_t bulk_fields = BulkFields::Of(call_.method).requests;
    bool first = true;
    bool sent_all = false;
    Run(
        consume,
        [&] {
          if (sent_all || (connection_->sending() && !first)) return false;
          const std::optional<absl::Cord> message = stopping_.ok() ? produce() : std::nullopt;
          connection_->Queue(message ? Frame::Message(*message, bulk_fields) : Frame::End());
          first = false;
          sent_all = !message;
          moved_ = true;
          return false;
        },
        call_.spin);
    reusable_ &= end_->ok();  // Otherwise the next call could queue behind this one's messages.
    return *end_;
  }

  absl::Status Say(const absl::Cord& request, absl::Cord* reply) override {
    if (!heart_.joinable()) GF_RETURN_IF_ERROR(StartBeating());
    const std::lock_guard lock(mutex_);
    if (!end_) connection_->Queue(Frame::Message(request, 0));
    std::optional<absl::Cord> answer;
    Run(
        Into<std::optional<absl::Cord>>{answer},
        [&] { return reply != nullptr ? answer.has_value() : !connection_->sending(); },
        call_.spin);
    if (end_ && !answer) {
      GF_RETURN_IF_ERROR(*end_);
      return absl::DataLossError("the daemon ended the stream too soon");
    }
    stopping_ = absl::OkStatus();  // The answer may have come within the grace.
    give_up_ = absl::InfiniteFuture();
    if (reply == nullptr) return absl::OkStatus();
    end_.reset();  // Or at its very end.
    *reply = *std::move(answer);
    return absl::OkStatus();
  }

 private:
  template <typename Reply>
  struct Into {
    absl::Status operator()(const absl::Cord& message) const {
      reply = message;
      return absl::OkStatus();
    }

    Reply& reply;
  };

  // Moves frames both ways, until the call has ended or `enough` says so.
  void Run(Consumer consume, absl::FunctionRef<bool()> enough, absl::Duration spin = {}) {
    std::optional<SpinPermit> permit;
    if (carrier_.busy_wait_ && spin > absl::ZeroDuration()) permit.emplace();
    const Stopwatch age;
    since_heard_ = age;
    while (!end_ && !enough()) {
      const bool was_sending = connection_->sending();
      // If this fails, what the daemon has sent may say why.
      const bool can_send = connection_->Send().ok();
      moved_ |= was_sending && !connection_->sending();
      Receive(consume);
      if (permit && (!*permit || age.elapsed() >= spin)) permit.reset();
      if (!end_) CheckLimits();
      if (std::exchange(moved_, false) || end_ || permit) continue;
      connection_->socket().Wait(/*to_read=*/true, can_send && connection_->sending(),
                                 kCheckPeriod);
    }
  }

  void Receive(Consumer consume) {
    const uint64_t before = connection_->bytes_received();
    const auto frame = connection_->Receive([this](const FrameHeader& header) {
      const bool lands =
          header.kind == FrameKind::kMessage && header.bulk_bytes > 0 && call_.landing;
      return FrameSocket::Landing{lands ? call_.landing(header.bulk_bytes) : nullptr};
    });
    if (connection_->bytes_received() != before) since_heard_ = Stopwatch();
    if (!frame.ok()) return Break(frame.status());
    if (!*frame) {
      if (since_heard_.elapsed() < kMaxSilence) return;
      return Break(absl::UnavailableError("no answer for " + absl::FormatDuration(kMaxSilence)));
    }
    moved_ = true;
    if ((*frame)->kind == FrameKind::kMessage) {
      if (absl::Status status = consume((*frame)->message()); !status.ok()) end_ = status;
    } else if ((*frame)->kind == FrameKind::kEnd) {
      End((*frame)->status(), (*frame)->metadata().value_or(Metadata()));
    }
  }

  void CheckLimits() {
    stopping_.Update(context_.Check());
    if (!stopping_.ok()) give_up_ = std::min(give_up_, absl::Now() + call_.grace());
    if (give_up_ != absl::InfiniteFuture() && absl::Now() >= give_up_) end_ = stopping_;
  }

  void End(const absl::Status& status, Metadata trailers) {
    // After these, the daemon may be about to close the connection.
    reusable_ = !absl::IsUnauthenticated(status) && !absl::IsDeadlineExceeded(status) &&
                (!absl::IsResourceExhausted(status) || !trailers.empty());
    if (!status.ok() && !stopping_.ok()) {
      end_ = stopping_;
      return;
    }
    call_.trailers = std::move(trailers);
    end_ = absl::IsUnavailable(status) ? Annotate(status, carrier_.endpoint().ToString()) : status;
  }

  void Break(const absl::Status& why) {
    carrier_.NoteBreak();
    stopping_.Update(context_.Check());
    end_ = stopping_;
    end_->Update(absl::IsUnavailable(why)
                     ? absl::UnavailableError(absl::StrCat(
                           carrier_.endpoint().ToString(),
                           ": the daemon went away during the call, or this client stood still "
                           "for its stall timeout (",
                           why.message(), ")"))
                     : why);
  }

  // A dialogue may rest for any time, so a thread shows the daemon that this process is there.
  absl::Status StartBeating() try {
    heart_ = std::jthread([this](const std::stop_token& stop) {
      while (SleepUnlessStopped(stop, absl::ToChronoNanoseconds(kMaxSilence / 8))) {
        const std::unique_lock lock(mutex_, std::try_to_lock);
        if (!lock || end_) continue;
        if (!connection_->sending()) connection_->Queue({FrameKind::kBeat});
        connection_->Send().IgnoreError();
      }
    });
    return absl::OkStatus();
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(absl::StrCat("cannot start a thread: ", error.what()));
  }

  DirectCarrier& carrier_;
  const uint64_t generation_;
  Connection connection_;
  CallContext& context_;
  Call& call_;
  std::optional<absl::Status> end_;
  bool reusable_ = false;
  bool moved_ = false;  // There may be more to do without waiting.
  Stopwatch since_heard_;
  absl::Status stopping_;  // why the call is ending early
  absl::Time give_up_ = absl::InfiniteFuture();
  std::mutex mutex_;  // between Say and the beats
  std::jthread heart_;
};

absl::Status DirectCarrier::CarryUnary(CallContext& context, Call& call, const absl::Cord& request,
                                       absl::Cord& reply) {
  const uint64_t generation = generation_;
  GF_ASSIGN_OR_RETURN(Connection connection, Take(context, call));
  if (!connection) return fallback_->CarryUnary(context, call, request, reply);
  return Rpc(*this, generation, std::move(connection), context, call).Unary(request, reply);
}

absl::Status DirectCarrier::CarryStream(CallContext& context, Call& call, Producer produce,
                                        Consumer consume) {
  const uint64_t generation = generation_;
  GF_ASSIGN_OR_RETURN(Connection connection, Take(context, call));
  if (!connection) return fallback_->CarryStream(context, call, produce, consume);
  return Rpc(*this, generation, std::move(connection), context, call).Stream(produce, consume);
}

absl::StatusOr<std::unique_ptr<Dialogue>> DirectCarrier::CarryDialogue(CallContext& context,
                                                                       Call& call) {
  const uint64_t generation = generation_;
  GF_ASSIGN_OR_RETURN(Connection connection, Take(context, call));
  if (!connection) return fallback_->CarryDialogue(context, call);
  return std::make_unique<Rpc>(*this, generation, std::move(connection), context, call);
}

}  // namespace gpuferry
