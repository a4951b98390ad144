#include <algorithm>

#include "client/cpp/src/ops/whole_arrays.h"
#include "gpuferry/client.h"

namespace gpuferry {
namespace {

absl::Status StatusOf(const v1::ProgramError& error) {
  const std::string place = absl::StrCat("statement ", error.statement(), ", line ", error.line(),
                                         ", column ", error.column(), ": ");
  return {
      error.code() == 0 ? absl::StatusCode::kUnknown : static_cast<absl::StatusCode>(error.code()),
      absl::StrCat(error.statement() == 0 ? "" : place, error.message())};
}

}  // namespace

// One RunSession call.
class ArraySession::Stream {
 public:
  explicit Stream(DaemonConnection& daemon) : daemon_(daemon.shared_from_this()) {}

  DaemonConnection& daemon() const { return *daemon_; }

  absl::Status Open(const CallOptions& options) {
    return call_.WhenAdmitted([&] {
      limits_ = {};  // or else they would be those of the whole stream
      GF_ASSIGN_OR_RETURN(dialogue_, daemon_->carrier().Open(context_, call_));
      limits_ = {options.deadline, options.stop};
      absl::Cord reply;
      return dialogue_->Say({}, &reply);
    });
  }

  absl::Status Check(const CallOptions& options) const {
    return lost_.ok() ? CheckLimits(options) : lost_;
  }

  absl::Status Say(const v1::RunSessionRequest& request, absl::Cord* reply,
                   const CallOptions& options) {
    GF_RETURN_IF_ERROR(Check(options));
    limits_ = {options.deadline, options.stop};
    call_.changes_buffer = request.result_form() == v1::RESULT_FORM_NEW_BUFFER;
    if (const absl::Status end = dialogue_->Say(Serialize(request), reply); !end.ok())
      lost_ = {end.code(), absl::StrCat(end.message(), "; the session's arrays are lost")};
    return lost_;
  }

  // The request takes the queued frees along.
  absl::StatusOr<Results<Returned>> Ask(v1::RunSessionRequest& request,
                                        const CallOptions& options) {
    request.set_acknowledge(true);
    request.set_explain(options.plan != nullptr);
    absl::Cord reply;
    GF_RETURN_IF_ERROR(daemon_->keeper().CarryFrees(options, [&](const auto& ids) {
      request.mutable_free_buffer_ids()->Add(ids.begin(), ids.end());
      return Say(request, &reply, options);
    }));
    v1::RunSessionResponse response;
    GF_RETURN_IF_ERROR(Parse(reply, response));
    auto results = Returned::From(*daemon_, response, options);
    if (response.has_statement_error()) return StatusOf(response.statement_error());
    if (response.has_fetch_error()) return StatusOf(response.fetch_error());
    return results;
  }

  absl::StatusOr<Results<Returned>> Fetch(const std::string& expression, v1::ResultForm form,
                                          const CallOptions& options) {
    if (expression.empty()) return absl::InvalidArgumentError("there is no expression to fetch");
    GF_RETURN_IF_ERROR(BoundExpression::BindWhole(expression, {}).status());
    v1::RunSessionRequest request;
    request.set_fetch(expression);
    request.set_result_form(form);
    return Ask(request, options);
  }

 private:
  const std::shared_ptr<DaemonConnection> daemon_;
  CallOptions limits_;  // of the user's current call
  CallContext context_{limits_};
  Call call_ = {"RunSession"};
  std::unique_ptr<Dialogue> dialogue_;
  absl::Status lost_;
};

absl::StatusOr<ArraySession> Client::OpenSession(const CallOptions& options) const {
  const auto open = [&](DaemonConnection& daemon, CallContext&) -> absl::StatusOr<ArraySession> {
    GF_RETURN_IF_ERROR(CheckRunsPrograms(daemon, options));
    auto stream = std::make_unique<ArraySession::Stream>(daemon);
    GF_RETURN_IF_ERROR(stream->Open(options));
    return ArraySession(std::move(stream));
  };
  return router_->Run({.home = true}, options, open);
}

ArraySession::ArraySession(std::unique_ptr<Stream> stream) : stream_(std::move(stream)) {}
ArraySession::ArraySession(ArraySession&& other) noexcept = default;
ArraySession& ArraySession::operator=(ArraySession&& other) noexcept = default;
ArraySession::~ArraySession() = default;

absl::Status ArraySession::Run(const std::string& statements, const Arguments& arguments,
                               const CallOptions& options) {
  GF_RETURN_IF_ERROR(stream_->Check(options));
  GF_ASSIGN_OR_RETURN(const auto bound, BoundExpression::BindWhole(statements, arguments));
  v1::RunSessionRequest request;
  request.set_statements(statements);
  *request.mutable_scalars() = bound.expression.scalars();
  CallContext context(options, bound.operands.host_bytes());
  return context.Run([&] {
    const std::vector<Operand>& arrays = bound.operands.all;
    GF_ASSIGN_OR_RETURN(std::vector<Buffer> uploads,
                        Stage(stream_->daemon(), context, arrays, *request.mutable_arrays()));
    // Until the daemon has bound a buffer, a free could overtake the request.
    if (uploads.empty() && std::ranges::none_of(arrays, &Operand::in_buffer) && !options.plan)
      return stream_->Say(request, nullptr, options);
    for (const Buffer& upload : uploads) request.add_free_buffer_ids(upload.id());
    GF_RETURN_IF_ERROR(stream_->Ask(request, options).status());
    for (Buffer& upload : uploads) upload.Release();
    return absl::OkStatus();
  });
}

absl::StatusOr<Results<OwnedArray>> ArraySession::Fetch(const std::string& expression,
                                                        const CallOptions& options) {
  DaemonConnection& daemon = stream_->daemon();
  GF_ASSIGN_OR_RETURN(const Results<Returned> results,
                      stream_->Fetch(expression, Returned::FormFor(daemon), options));
  uint64_t bytes = 0;
  for (const Returned& result : results.arrays) bytes += *result.spec.SizeBytes();
  CallContext context(options, bytes);
  absl::StatusOr<Results<OwnedArray>> host;
  GF_RETURN_IF_ERROR(
      context.Run([&] { return (host = ToHost(daemon, context, results)).status(); }));
  return host;
}

absl::StatusOr<Results<Buffer>> ArraySession::FetchToBuffers(const std::string& expression,
                                                             const CallOptions& options) {
  GF_ASSIGN_OR_RETURN(Results<Returned> results,
                      stream_->Fetch(expression, v1::RESULT_FORM_NEW_BUFFER, options));
  return ToBuffers(std::move(results));
}

absl::StatusOr<std::vector<v1::PlanStep>> ArraySession::Explain(const CallOptions& options) {
  std::vector<v1::PlanStep> plan;
  GF_RETURN_IF_ERROR(
      Run("", {}, {.deadline = options.deadline, .stop = options.stop, .plan = &plan}));
  return plan;
}

}  // namespace gpuferry
