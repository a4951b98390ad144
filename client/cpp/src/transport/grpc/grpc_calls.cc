#include <algorithm>

#include "absl/time/clock.h"
#include "grpcpp/generic/generic_stub.h"

#include "client/cpp/src/transport/grpc/grpc_carrier.h"
#include "gpuferry/wire/conversions.h"
#include "gpuferry/wire/grpc_types.h"
#include "gpuferry/wire/metadata.h"

namespace gpuferry {

// One call, with a completion queue of its own that the caller's thread polls.
class GrpcCarrier::Rpc final : public Dialogue {
 public:
  Rpc(GrpcCarrier& carrier, CallContext& context, Call& call)
      : carrier_(carrier), context_(context), call_(call) {
    for (const auto& [name, value] : call.headers) client_.AddMetadata(name, value);
    if (const absl::Time deadline = context.limits().deadline; deadline != absl::InfiniteFuture())
      client_.set_deadline(absl::ToChronoTime(deadline + call.grace()));
  }

  ~Rpc() override {
    if (dialogue_) {
      give_up_ = absl::Now() + absl::Milliseconds(250);  // A backlog is cancelled.
      dialogue_->WritesDone(this);
      Wait();
      EndDialogue();
    }
    queue_.Shutdown();
    while (queue_.Next(&tag_, &ok_)) {
    }
  }

  absl::Status Unary(const absl::Cord& request, absl::Cord& reply) {
    grpc::ByteBuffer incoming;
    const auto rpc = stub_.PrepareUnaryCall(&client_, path_, ToGrpc(request), &queue_);
    rpc->StartCall();
    rpc->Finish(&incoming, &status_, this);
    if (!Spin()) Wait();
    GF_RETURN_IF_ERROR(Outcome());
    GF_ASSIGN_OR_RETURN(reply, FromGrpc(incoming));
    return absl::OkStatus();
  }

  absl::Status Stream(Producer produce, Consumer consume) {
    const auto rpc = stub_.PrepareCall(&client_, path_, &queue_);
    rpc->StartCall(this);
    Wait();

    // Each flag's address is its operation's tag.
    bool reading = ok_;
    bool writing = false;
    bool closing = false;
    grpc::ByteBuffer incoming;
    const auto write_next = [&] {
      if (const std::optional<absl::Cord> message = stopping_.ok() ? produce() : std::nullopt) {
        writing = true;
        rpc->Write(ToGrpc(*message), &writing);
      } else {
        closing = true;
        rpc->WritesDone(&closing);
      }
    };
    if (reading) {
      rpc->Read(&incoming, &reading);
      write_next();
    }
    while (reading || writing || closing) {
      Wait();
      *static_cast<bool*>(tag_) = false;
      if (!ok_ || cancelled_) continue;
      if (tag_ == &writing && reading) {
        write_next();
      } else if (tag_ == &reading) {
        const absl::StatusOr<absl::Cord> message = FromGrpc(incoming);
        incoming.Clear();
        reading = true;
        rpc->Read(&incoming, &reading);
        if (absl::Status status = message.ok() ? consume(*message) : message.status(); !status.ok())
          Abort(std::move(status));
      }
    }
    rpc->Finish(&status_, this);
    Wait();
    return Outcome();
  }

  absl::Status Say(const absl::Cord& request, absl::Cord* reply) override {
    if (!dialogue_) {
      dialogue_ = stub_.PrepareCall(&client_, path_, &queue_);
      dialogue_->StartCall(this);
      Wait();
    }
    if (ok_) {
      dialogue_->Write(ToGrpc(request), this);
      Wait();
    }
    grpc::ByteBuffer incoming;
    if (ok_ && reply != nullptr) {
      dialogue_->Read(&incoming, this);
      if (!Spin()) Wait();
    }
    if (!ok_ || cancelled_) {
      EndDialogue();
      GF_RETURN_IF_ERROR(Outcome());
      return absl::DataLossError("the daemon ended the stream too soon");
    }
    stopping_ = absl::OkStatus();  // The answer may have come within the grace.
    give_up_ = absl::InfiniteFuture();
    if (reply == nullptr) return absl::OkStatus();
    GF_ASSIGN_OR_RETURN(*reply, FromGrpc(incoming));
    return absl::OkStatus();
  }

 private:
  void EndDialogue() {
    dialogue_->Finish(&status_, this);
    Wait();
    dialogue_.reset();
  }

  template <typename Time>
  bool Poll(const Time& until) {
    return queue_.AsyncNext(&tag_, &ok_, until) == grpc::CompletionQueue::GOT_EVENT;
  }

  // Waits for the next completion, and cancels the call if its context has ended.
  void Wait() {
    do {
      stopping_.Update(context_.Check());
      if (!stopping_.ok()) give_up_ = std::min(give_up_, absl::Now() + call_.grace());
      if (absl::Now() >= give_up_) Abort(stopping_);
    } while (!Poll(absl::ToChronoTime(absl::Now() + absl::Milliseconds(20))));
  }

  // True if the next completion came meanwhile.
  bool Spin() {
    if (!carrier_.busy_wait_ || call_.spin == absl::ZeroDuration()) return false;
    const SpinPermit permit;
    for (const Stopwatch watch; permit && watch.elapsed() < call_.spin;) {
      if (Poll(gpr_inf_past(GPR_CLOCK_MONOTONIC))) return true;
    }
    return false;
  }

  void Abort(absl::Status why) {
    stopping_.Update(std::move(why));
    if (!std::exchange(cancelled_, true)) client_.TryCancel();
  }

  absl::Status Outcome() {
    if (!stopping_.ok() && (cancelled_ || !status_.ok())) return stopping_;
    for (const auto& [name, value] : client_.GetServerTrailingMetadata())
      call_.trailers[std::string(name.data(), name.size())].assign(value.data(), value.size());
    // The daemon's end of an expired call can arrive as a bare cancellation.
    if (status_.error_code() == grpc::StatusCode::CANCELLED) GF_RETURN_IF_ERROR(context_.Check());
    return carrier_.Reword(FromGrpc(status_));
  }

  GrpcCarrier& carrier_;
  CallContext& context_;
  Call& call_;
  const std::string path_ = *call_.method == '/' ? call_.method : MethodPath(call_.method);
  grpc::GenericStub stub_{carrier_.Take()};
  grpc::CompletionQueue queue_;
  grpc::ClientContext client_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> dialogue_;
  grpc::Status status_;
  void* tag_ = nullptr;  // of the last completion
  bool ok_ = false;      // likewise
  absl::Time give_up_ = absl::InfiniteFuture();
  absl::Status stopping_;  // why the call is ending early
  bool cancelled_ = false;
};

absl::Status GrpcCarrier::CarryUnary(CallContext& context, Call& call, const absl::Cord& request,
                                     absl::Cord& reply) {
  return Rpc(*this, context, call).Unary(request, reply);
}

absl::Status GrpcCarrier::CarryStream(CallContext& context, Call& call, Producer produce,
                                      Consumer consume) {
  call.headers[kHeartbeatHeader] = "1";
  const auto skip_heartbeats = [&](const absl::Cord& message) {
    return message.empty() ? absl::OkStatus() : consume(message);
  };
  return Rpc(*this, context, call).Stream(produce, skip_heartbeats);
}

absl::StatusOr<std::unique_ptr<Dialogue>> GrpcCarrier::CarryDialogue(CallContext& context,
                                                                     Call& call) {
  return std::make_unique<Rpc>(*this, context, call);
}

}  // namespace gpuferry
