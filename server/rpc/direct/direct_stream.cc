#include "server/rpc/direct/direct_stream.h"

#include <algorithm>

#include "gpuferry/base/status_macros.h"

namespace gpuferry::server {
namespace {

// Fewer bulk bytes are cheaper to copy than to keep a whole slot for.
constexpr uint32_t kMinSlotBytes = 64 * kKiB;

absl::Status Cancelled() { return absl::CancelledError("the call was cancelled"); }

// Tells a slow link from a silent client during one wait.
class LinkGauge {
 public:
  explicit LinkGauge(Link& link) : link_(link) {}

  // True if it has carried bulk data since the last call. Never at the first.
  bool IsMoving() {
    const Link::Progress now = link_.progress();
    const uint64_t came = now.received - std::exchange(received_, now.received);
    if (came > 0) since_heard_ = Stopwatch();
    const double delivered = static_cast<double>(now.sent) - static_cast<double>(link_.backlog());
    const std::optional<double> before = std::exchange(delivered_, delivered);
    const double seconds = absl::ToDoubleSeconds(std::exchange(since_look_, {}).elapsed());
    // With no frame under way, what came was beats.
    return before && delivered - *before + static_cast<double>(now.receiving ? came : 0) >=
                         StallClock::kMinBytesPerSecond * seconds;
  }

  // Of the client, as of the last IsMoving.
  absl::Duration silence() const { return since_heard_.elapsed(); }

 private:
  Link& link_;
  uint64_t received_ = link_.progress().received;
  std::optional<double> delivered_;
  Stopwatch since_look_;
  Stopwatch since_heard_;
};

}  // namespace

DirectStream::DirectStream(Link& link, const Facilities& daemon, absl::Duration timeout,
                           uint32_t bulk_fields_out)
    : MessageStream(daemon.options.stall_timeout),
      link_(link),
      pool_(daemon.engine.pool()),
      bulk_fields_out_(bulk_fields_out),
      timeout_(timeout) {}

bool DirectStream::CanRead() {
  Receive();
  return !WantsInput();
}

absl::StatusOr<std::optional<absl::Cord>> DirectStream::Read() {
  GF_RETURN_IF_ERROR(Await(StallClock::kInput, [this] { return CanRead(); }));
  read_slot_ = std::exchange(inbox_slot_, {});
  if (inbox_) bytes_in_ += inbox_->size();
  return std::exchange(inbox_, std::nullopt);
}

void DirectStream::Write(const absl::Cord& message) {
  if (!broken_.ok()) return;
  bytes_out_ += message.size();
  largest_unsent_ = std::max(largest_unsent_, message.size());
  link_.Queue(Frame::Message(message, bulk_fields_out_));
  Send();
}

absl::Status DirectStream::WaitUntilUnsentAtMost(size_t count) {
  return Await(StallClock::kRoom, [&] { return unsent() <= count; });
}

absl::Status DirectStream::Flush(absl::Status status) {
  if (status.ok() && undo_) status = Poll();
  if (status.ok()) status = WaitUntilUnsentAtMost(0);
  link_.DropUnsent();
  return status;
}

absl::Status DirectStream::Poll() {
  Send();
  if (link_.Wait(/*to_read=*/false, absl::ZeroDuration())) broken_.Update(Cancelled());
  return CheckOpen();
}

absl::Status DirectStream::Finish(const absl::Status& status, const Metadata& trailers) {
  finishing_ = true;
  timeout_ = absl::InfiniteDuration();
  if (broken_.ok()) link_.Queue(Frame::End(status, trailers));
  // A client that reads only after it has sent everything gets that far only if its input is taken.
  const absl::Status delivery = Await(StallClock::kRoom, [this] {
    if (!link_.progress().sending) return true;
    Receive();
    if (std::exchange(inbox_, std::nullopt).value_or(absl::Cord()).size() >
        StallClock::kTrifleBytes)
      MarkProgress();
    return false;
  });
  if (undo_ && !(status.ok() && delivery.ok())) undo_();
  return delivery;
}

void DirectStream::Send() {
  const Link::Progress before = link_.progress();
  if (!before.sending) return;
  if (!link_.Send().ok()) broken_.Update(Cancelled());
  const size_t after = unsent();
  if (after < before.unsent && largest_unsent_ > StallClock::kTrifleBytes) MarkProgress();
  if (after == 0) largest_unsent_ = 0;
}

void DirectStream::Receive() {
  if (!WantsInput()) return;
  const auto frame = link_.Receive([this](const FrameHeader& header) { return Admit(header); });
  input_dry_ = frame.ok() && !*frame;
  if (!frame.ok()) {
    broken_ = absl::IsUnavailable(frame.status()) ? Cancelled() : frame.status();
  } else if (*frame && (*frame)->kind == FrameKind::kEnd) {
    input_ended_ = true;
  } else if (*frame && (*frame)->kind == FrameKind::kMessage) {
    inbox_ = (*frame)->message();
  }
}

absl::StatusOr<FrameSocket::Landing> DirectStream::Admit(const FrameHeader& header) {
  if (header.kind == FrameKind::kGreeting || header.kind == FrameKind::kCall)
    return absl::InvalidArgumentError("malformed frame: a call is already open");
  if (finishing_ || header.bulk_bytes < kMinSlotBytes || header.bulk_bytes > pool_.slot_bytes())
    return FrameSocket::Landing();
  // A client that stops in the middle of the frame keeps the slot, so it counts as lent.
  std::optional<Slot> slot = pool_.TryAcquire();
  if (!slot || !slot->TryLend()) return FrameSocket::Landing();
  const auto filled = std::make_shared<const Slot>(*std::move(slot));
  inbox_slot_ = filled;
  return FrameSocket::Landing{filled->pinned(), filled};
}

absl::Status DirectStream::CheckOpen() const {
  if (age_.elapsed() >= timeout_) return absl::DeadlineExceededError("the deadline passed");
  return broken_;
}

absl::Status DirectStream::Await(StallClock::Awaited awaited, absl::FunctionRef<bool()> ready) {
  const auto done = [&] {
    Send();
    return !CheckOpen().ok() || ready();
  };
  GF_RETURN_IF_ERROR(CheckGuard());
  StallClock::Wait wait(clock_, awaited);
  if (wait.is_over()) return wait.Stalled();
  if (done()) return CheckOpen();
  if (const Link::Progress now = link_.progress(); !now.sending && !now.receiving) {
    if (SpinUntil(done)) return CheckOpen();
  }
  LinkGauge gauge(link_);
  const Stopwatch watch;
  do {
    if (wait.IsTimeToLook()) {
      if (gauge.IsMoving()) wait.NoteLinkMoved();
      // A client that may idle shows with beats that it is still there.
      if (awaited == StallClock::kInput && clock_.lets_client_idle() &&
          gauge.silence() >= kMaxSilence)
        return broken_ = Cancelled();
    }
    if (wait.is_over()) return wait.Stalled();
    Sleep((awaited == StallClock::kInput || finishing_) && WantsInput(), watch.elapsed(),
          std::min(wait.nap(), timeout_ - age_.elapsed()));
    GF_RETURN_IF_ERROR(CheckGuard());
  } while (!done());
  return CheckOpen();
}

void DirectStream::Sleep(bool to_read, absl::Duration waited, absl::Duration patience) {
  if (to_read && !input_dry_) return;
  if (idle_ && waited < kIdleAfter) {
    patience = kIdleAfter - waited;
  } else if (idle_) {
    idle_();
  }
  if (link_.Wait(to_read, patience)) broken_.Update(Cancelled());
}

}  // namespace gpuferry::server
