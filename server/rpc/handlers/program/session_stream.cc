#include "server/rpc/handlers/program/session_stream.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/chunk_codec.h"
#include "gpuferry/wire/conversions.h"
#include "server/rpc/admission.h"
#include "server/rpc/handlers/program/program_io.h"

namespace gpuferry::server {
namespace {

using Request = v1::RunSessionRequest;
using Response = v1::RunSessionResponse;

// One stream's time with a session.
class SessionStream {
 public:
  SessionStream(const CallInfo& call, MessageStream& stream) : call_(call), stream_(stream) {}
  SessionStream(const SessionStream&) = delete;
  SessionStream& operator=(const SessionStream&) = delete;
  ~SessionStream() {
    stream_.OnIdle(nullptr);
    if (!attachment_) return;
    ReleaseIdleMemory();
    const bool keep = resumable_ && call_.account.evictions == evictions_;
    call_.engine.sessions().Leave(*attachment_, keep ? std::optional(call_.Ttl()) : std::nullopt);
  }

  absl::Status Run() {
    GF_ASSIGN_OR_RETURN(std::optional<Request> request, Receive());
    if (!request) return absl::OkStatus();
    GF_RETURN_IF_ERROR(Attach(request->header()));
    stream_.LetClientIdle(absl::InfiniteDuration());
    stream_.OnIdle([this] { ReleaseIdleMemory(); });
    for (bool first = true; request; first = false) {
      if (!first && request->has_header())
        return absl::InvalidArgumentError("only the first message may set `header`");
      GF_RETURN_IF_ERROR(Serve(*request, first));
      GF_RETURN_IF_ERROR(stream_.WaitUntilUnsentAtMost(1));
      GF_ASSIGN_OR_RETURN(request, Receive());
    }
    resumable_ = false;
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::optional<Request>> Receive() {
    GF_ASSIGN_OR_RETURN(const std::optional<absl::Cord> wire, stream_.Read());
    if (!wire) return std::nullopt;
    stream_.MarkProgress();
    Request request;
    GF_RETURN_IF_ERROR(Parse(*wire, request));
    return request;
  }

  absl::Status Attach(const v1::SessionHeader& header) {
    SessionTable& sessions = call_.engine.sessions();
    resumable_ = header.resumable() || !header.resume_session_id().empty();
    if (!header.resume_session_id().empty()) {
      GF_ASSIGN_OR_RETURN(attachment_, sessions.Resume(call_.account, header.resume_session_id()));
    } else {
      GF_ASSIGN_OR_RETURN(auto session,
                          ArraySession::Create(call_.engine, call_.account, !header.no_fusion()));
      GF_ASSIGN_OR_RETURN(attachment_, sessions.Add(call_.account, std::move(session)));
    }
    return absl::OkStatus();
  }

  absl::Status CheckAttached() const {
    return attachment_->IsCurrent() ? absl::OkStatus()
                                    : absl::AbortedError("another stream has resumed the session");
  }

  void ReleaseIdleMemory() const {
    SessionTable::Entry& entry = *attachment_->entry;
    if (!attachment_->IsCurrent()) return;
    const absl::MutexLock lock(entry.mutex);
    entry.session->executor().WaitAndRelease().IgnoreError();
  }

  absl::Status Serve(const Request& request, bool first) {
    // Only while it works on a request does a session hold up a drain.
    GF_ASSIGN_OR_RETURN(const Budget::Share busy, call_.daemon.admission.AdmitRequest());
    SessionTable::Entry& entry = *attachment_->entry;
    const absl::MutexLock lock(entry.mutex);
    GF_RETURN_IF_ERROR(CheckAttached());
    ArraySession& session = *entry.session;
    session.executor().interrupt = [this] {
      GF_RETURN_IF_ERROR(CheckAttached());
      return call_.interrupt();
    };

    Response response;
    if (request.header().resume_session_id().empty()) {
      ++entry.requests_done;
      if (request.explain()) session.executor().StartExplaining();
      entry.unreported.Update(Apply(session, request));
      if (!first && !request.acknowledge() && !request.explain() && request.fetch().empty())
        return absl::OkStatus();
      if (const absl::Status status = Answer(session, request, response); !status.ok()) {
        response.Clear();
        *response.mutable_fetch_error() = ErrorToProto(status);
      }
      if (request.explain()) DeliverPlan(session, *response.mutable_plan()).IgnoreError();
    } else if (request.ByteSizeLong() > request.header().ByteSizeLong() + 2) {
      return absl::InvalidArgumentError("a message that resumes a session has only `header`");
    }
    GF_RETURN_IF_ERROR(call_.engine.device().health());
    if (first) response.set_session_id(entry.id);
    response.set_requests_done(entry.requests_done);
    if (!entry.unreported.ok())
      *response.mutable_statement_error() = ErrorToProto(std::exchange(entry.unreported, {}));
    stream_.Write(Serialize(response));
    return absl::OkStatus();
  }

  absl::Status Apply(ArraySession& session, const Request& request) const {
    absl::Status first;
    {
      Job job(call_);
      first = BindOperands(session, job, request.arrays(), request.scalars());
    }
    const JobCounts::Open traffic = call_.engine.jobs().Start();  // for benchmarks to see
    for (const std::string& id : request.free_buffer_ids())
      call_.engine.buffers().Free(call_.account, id).IgnoreError();
    first.Update(session.tracer().Run(request.statements(), request.labels(), request.abandon()));
    return first;
  }

  absl::Status Answer(ArraySession& session, const Request& request, Response& response) const {
    const Job job(call_);  // shows benchmarks that there is traffic
    if (!request.fetch().empty()) {
      GF_ASSIGN_OR_RETURN(ProgramResults results, TraceResults(session, request.fetch()));
      GF_RETURN_IF_ERROR(session.Compute(results.tensors));
      GF_RETURN_IF_ERROR(session.FinishReadingBuffers());
      if (results.tensors.empty()) GF_RETURN_IF_ERROR(session.executor().WaitAndRelease());
      response.set_is_tuple(results.is_tuple);
      return DeliverResults(call_, session, results.tensors, request.result_form(),
                            *response.mutable_results(), *response.mutable_buffers());
    }
    if (request.explain()) GF_RETURN_IF_ERROR(session.Compute({}));
    return session.FinishReadingBuffers();
  }

  const CallInfo& call_;
  MessageStream& stream_;
  std::optional<SessionTable::Attachment> attachment_;
  const uint64_t evictions_ = call_.account.evictions;
  bool resumable_ = false;
};

}  // namespace

absl::Status ServeRunSession(const CallInfo& call, MessageStream& stream) {
  return SessionStream(call, stream).Run();
}

}  // namespace gpuferry::server
