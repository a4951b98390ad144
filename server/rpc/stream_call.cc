#include "server/rpc/stream_call.h"

#include "absl/strings/str_cat.h"

#include "gpuferry/status_macros.h"
#include "gpuferry/timing.h"
#include "gpuferry/wire.h"
#include "server/rpc/call_status.h"

namespace gpuferry::server {

StreamCall::~StreamCall() {
  queue_.Shutdown();
  void* tag = nullptr;
  for (bool ok = false; queue_.Next(&tag, &ok);) {
  }
}

bool StreamCall::Accept(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& arrivals) {
  context_.AsyncNotifyWhenDone(&pending_.done);
  service.RequestCall(&context_, &stream_, &queue_, &arrivals, this);
  void* tag = nullptr;
  if (bool ok = false; !arrivals.Next(&tag, &ok) || !ok) return false;
  pending_.done = true;
  return true;
}

bool StreamCall::CanRead() {
  StartRead();
  if (pending_.read) Poll().IgnoreError();
  return !pending_.read || broken_;
}

absl::StatusOr<std::optional<grpc::ByteBuffer>> StreamCall::Read() {
  StartRead();
  GF_RETURN_IF_ERROR(Await([this] { return !pending_.read; }, "the client sent nothing"));
  if (!has_message_) {
    // gRPC ends the input in the same way when the client cancels.
    GF_RETURN_IF_ERROR(Poll());
    return std::nullopt;
  }
  std::optional<grpc::ByteBuffer> message(std::in_place);
  message->Swap(&inbox_);
  bytes_in_ += message->Length();
  has_message_ = false;
  StartRead();
  return message;
}

void StreamCall::Write(grpc::ByteBuffer message) {
  if (broken_) return;
  bytes_out_ += message.Length();
  outbox_.emplace_back().Swap(&message);
  StartWrite();
}

absl::Status StreamCall::WaitUntilUnsentAtMost(size_t count) {
  return Await([&] { return outbox_.size() <= count; },
               "the client must read results while it sends, but read nothing");
}

absl::Status StreamCall::Poll() {
  while (Step(absl::ZeroDuration())) {
  }
  return broken_ ? WhyCancelled(context_) : absl::OkStatus();
}

void StreamCall::Finish(absl::Status status) {
  if (status.ok()) status = WaitUntilUnsentAtMost(0);
  outbox_.resize(pending_.write ? 1 : 0);
  // The status has to queue behind this write. A client that reads only after it has sent
  // everything gets that far only if its input is taken.
  while (pending_.write && !broken_) {
    has_message_ = false;
    inbox_.Clear();
    StartRead();
    if (!Step(stall_timeout_)) break;
  }
  if (pending_.write) {
    context_.TryCancel();
  } else {
    pending_.finish = true;
    stream_.Finish(ToGrpc(status), &pending_.finish);
  }
  while (pending_.read || pending_.write || pending_.finish || pending_.done) {
    if (!Step(stall_timeout_)) context_.TryCancel();
  }
  if (undo_ && (broken_ || !status.ok())) undo_();
}

void StreamCall::StartRead() {
  if (pending_.read || has_message_ || input_ended_) return;
  pending_.read = true;
  stream_.Read(&inbox_, &pending_.read);
}

void StreamCall::StartWrite() {
  if (pending_.write || outbox_.empty()) return;
  pending_.write = true;
  stream_.Write(outbox_.front(), &pending_.write);
}

bool StreamCall::Step(absl::Duration patience) {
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
  } else if (tag == &pending_.write) {
    outbox_.pop_front();
    broken_ |= !ok;
    if (broken_) outbox_.clear();
    StartWrite();
  } else if (tag == &pending_.done) {
    broken_ |= context_.IsCancelled();
  }
  return true;
}

absl::Status StreamCall::Await(const std::function<bool()>& ready, const char* stalled) {
  const Stopwatch watch;
  bool moving = true;
  while (!broken_ && !ready() && moving) {
    if (idle_ && Step(absl::Milliseconds(5))) continue;
    if (idle_) idle_();
    moving = Step(stall_timeout_);
  }
  waited_ += watch.elapsed();
  if (broken_) return WhyCancelled(context_);
  if (moving) return absl::OkStatus();
  return absl::DeadlineExceededError(
      absl::StrCat("the stream stalled: ", stalled, " for ", absl::FormatDuration(stall_timeout_)));
}

}  // namespace gpuferry::server
