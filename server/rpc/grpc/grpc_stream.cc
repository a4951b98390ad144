#include "server/rpc/grpc/grpc_stream.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/timing.h"
#include "gpuferry/wire/grpc_types.h"
#include "gpuferry/wire/metadata.h"
#include "server/rpc/grpc/link_watch.h"

namespace gpuferry::server {

GrpcStream::~GrpcStream() {
  queue_.Shutdown();
  void* tag = nullptr;
  for (bool ok = false; queue_.Next(&tag, &ok);) {
  }
}

void GrpcStream::Request(grpc::AsyncGenericService& service,
                         grpc::ServerCompletionQueue& arrivals) {
  context_.AsyncNotifyWhenDone(&pending_.done);
  service.RequestCall(&context_, &stream_, &queue_, &arrivals, this);
}

void GrpcStream::Begin() {
  pending_.done = true;
  wants_heartbeat_ = !metadata_.Header(kHeartbeatHeader).empty();
  since_write_ = Stopwatch();
}

bool GrpcStream::CanRead() {
  StartRead();
  if (pending_.read) Poll().IgnoreError();
  return !pending_.read || broken_;
}

absl::StatusOr<std::optional<absl::Cord>> GrpcStream::Read() {
  StartRead();
  GF_RETURN_IF_ERROR(Await(StallClock::kInput, [this] { return !pending_.read; }));
  if (!has_message_) {
    // gRPC ends the input in the same way when the client cancels.
    GF_RETURN_IF_ERROR(Poll());
    return std::nullopt;
  }
  GF_ASSIGN_OR_RETURN(absl::Cord message, FromGrpc(inbox_));
  inbox_.Clear();
  bytes_in_ += message.size();
  has_message_ = false;
  StartRead();
  return message;
}

void GrpcStream::Write(const absl::Cord& message) {
  if (broken_) return;
  bytes_out_ += message.size();
  since_write_ = Stopwatch();
  outbox_.push_back(ToGrpc(message));
  StartWrite();
}

absl::Status GrpcStream::WaitUntilUnsentAtMost(size_t count) {
  return Await(StallClock::kRoom, [&] { return outbox_.size() <= count; });
}

absl::Status GrpcStream::Poll() {
  while (Step(absl::ZeroDuration())) {
  }
  return broken_ ? metadata_.WhyCancelled() : absl::OkStatus();
}

absl::Status GrpcStream::Flush(absl::Status status) {
  if (status.ok()) status = WaitUntilUnsentAtMost(0);
  outbox_.resize(pending_.write ? 1 : 0);
  // The status has to queue behind this write. A client that reads only after it has sent
  // everything gets that far only if its input is taken.
  const auto written = [this] {
    if (std::exchange(has_message_, false) && inbox_.Length() > StallClock::kTrifleBytes)
      MarkProgress();
    if (!pending_.write) return true;
    if (!pending_.read) inbox_.Clear();
    StartRead();
    return false;
  };
  wants_heartbeat_ = false;
  if (pending_.write) Await(StallClock::kRoom, written).IgnoreError();
  return status;
}

void GrpcStream::Finish(const absl::Status& status) {
  since_finish_ = Stopwatch();
  if (undo_ && !status.ok()) std::exchange(undo_, nullptr)();
  if (pending_.write) {
    context_.TryCancel();
  } else {
    pending_.finish = true;
    stream_.Finish(ToGrpc(status), &pending_.finish);
  }
}

bool GrpcStream::Close(absl::Duration patience) {
  while (pending_.read || pending_.write || pending_.finish || pending_.done) {
    if (Step(patience)) continue;
    if (since_finish_.elapsed() >= clock_.timeout()) context_.TryCancel();
    return false;
  }
  if (undo_ && broken_) std::exchange(undo_, nullptr)();
  return true;
}

void GrpcStream::StartRead() {
  if (pending_.read || has_message_ || input_ended_) return;
  pending_.read = true;
  stream_.Read(&inbox_, &pending_.read);
}

void GrpcStream::StartWrite() {
  if (pending_.write || outbox_.empty()) return;
  pending_.write = true;
  stream_.Write(outbox_.front(), &pending_.write);
}

// A client's pings queue behind its own upload. Hearing from the daemon keeps it from sending any.
void GrpcStream::BeatIfDue() {
  if (!wants_heartbeat_ || !outbox_.empty() || since_write_.elapsed() < clock_.tick()) return;
  Write({});
}

bool GrpcStream::Step(absl::Duration patience) {
  const gpr_timespec deadline =
      gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                   gpr_time_from_micros(absl::ToInt64Microseconds(patience), GPR_TIMESPAN));
  void* tag = nullptr;
  bool ok = false;
  const auto outcome = queue_.AsyncNext(
      &tag, &ok, patience == absl::ZeroDuration() ? gpr_inf_past(GPR_CLOCK_MONOTONIC) : deadline);
  if (outcome != grpc::CompletionQueue::GOT_EVENT) return false;

  *static_cast<bool*>(tag) = false;
  if (tag == &pending_.read) {
    (ok ? has_message_ : input_ended_) = true;
    // A cancel ends the input too, and its own tag may come later.
    broken_ |= !ok && grpc_call_failed_before_recv_message(context_.c_call()) != 0;
  } else if (tag == &pending_.write) {
    if (outbox_.front().Length() > StallClock::kTrifleBytes) MarkProgress();
    outbox_.pop_front();
    broken_ |= !ok;
    if (broken_) outbox_.clear();
    StartWrite();
  } else if (tag == &pending_.done) {
    broken_ |= context_.IsCancelled();
  }
  return true;
}

absl::Status GrpcStream::Await(StallClock::Awaited awaited, const std::function<bool()>& ready) {
  GF_RETURN_IF_ERROR(CheckGuard());
  StallClock::Wait wait(clock_, awaited);
  std::optional<LinkWatch> link;
  BeatIfDue();
  bool moving = !wait.is_over();
  while (!broken_ && !ready() && moving) {
    if (idle_ && Step(kIdleAfter)) continue;
    if (idle_) idle_();
    if (Step(wait.nap()) && ready()) break;
    GF_RETURN_IF_ERROR(CheckGuard());
    if (wait.IsTimeToLook()) {
      if (!link) link.emplace(context_.peer());
      if (link->IsMoving()) wait.NoteLinkMoved();
      if (link->IsFrozen()) context_.TryCancel();
    }
    BeatIfDue();
    moving = !wait.is_over();
  }
  if (broken_) return metadata_.WhyCancelled();
  return moving ? CheckGuard() : wait.Stalled();
}

}  // namespace gpuferry::server
