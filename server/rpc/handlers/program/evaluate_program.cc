#include "server/rpc/handlers/program/evaluate_program.h"

#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/conversions.h"
#include "gpuferry/wire/metadata.h"
#include "server/rpc/handlers/compute/result.h"
#include "server/rpc/handlers/program/program_io.h"

namespace gpuferry::server {
namespace {

absl::Status WriteOutput(const CallInfo& call, ArraySession& session, const ProgramResults& results,
                         const Resident& output) {
  if (results.is_tuple)
    return absl::InvalidArgumentError("an output takes one result, not a tuple");
  const Tensor& result = results.tensors[0];
  const ArraySpec spec = {result.dtype(), {result.shape().begin(), result.shape().end()}};
  GF_RETURN_IF_ERROR(CheckOutput(spec, output.spec));
  if (output.buffer->shared()) call.engine.meters().shared_bytes_out += output.bytes.size();
  if (result.node->storage && result.node->storage->buffer.get() == output.buffer) {
    GF_ASSIGN_OR_RETURN(const BufferRef apart, session.Keep(result));  // The two may overlap.
    GF_RETURN_IF_ERROR(session.executor().Copy(output.bytes.data(), apart->data(), apart->size()));
    return session.executor().Wait();
  }
  return session.CopyTo(result, output.bytes.data());
}

absl::Status Run(const CallInfo& call, Job& job, const v1::EvaluateRequest& request,
                 v1::ResultForm form, v1::EvaluateResponse& response) {
  Result output(call, job, *response.mutable_result());
  GF_RETURN_IF_ERROR(output.OpenOutput(request));
  GF_ASSIGN_OR_RETURN(const auto session,
                      ArraySession::Create(call.engine, call.account, /*fuse=*/true));
  session->executor().interrupt = call.interrupt;
  if (request.explain()) session->executor().StartExplaining();
  GF_RETURN_IF_ERROR(BindOperands(*session, job, request.arrays(), request.expression().scalars()));
  GF_ASSIGN_OR_RETURN(ProgramResults results, TraceResults(*session, request.expression().text()));
  session->tracer().ForgetNames();
  GF_RETURN_IF_ERROR(session->Compute(results.tensors));

  response.set_is_tuple(results.is_tuple);
  if (output.output()) {
    GF_RETURN_IF_ERROR(WriteOutput(call, *session, results, *output.output()));
    GF_ASSIGN_OR_RETURN(const std::optional<BufferInfo> buffer, output.Commit());
    *response.mutable_buffer() = ToProto(*buffer);
  } else {
    response.clear_result();
    GF_RETURN_IF_ERROR(DeliverResults(call, *session, results.tensors, form,
                                      *response.mutable_results(), *response.mutable_buffers()));
    if (!results.is_tuple) {
      response.set_allocated_result(response.mutable_results()->ReleaseLast());
      if (!response.buffers().empty())
        response.set_allocated_buffer(response.mutable_buffers()->ReleaseLast());
    }
  }
  if (request.explain()) GF_RETURN_IF_ERROR(DeliverPlan(*session, *response.mutable_plan()));
  *response.mutable_timing() = ToProto(job.timing());
  return absl::OkStatus();
}

}  // namespace

absl::Status EvaluateProgram(const CallInfo& call, Job& job, const v1::EvaluateRequest& request,
                             v1::ResultForm form, v1::EvaluateResponse& response) {
  absl::Status status = Run(call, job, request, form, response);
  if (KindOf(status) != ErrorKind::kOther)
    call.metadata.AddTrailer(kErrorKindTrailer, absl::StrCat(static_cast<int>(KindOf(status))));
  const Position position = PositionOf(status);
  if (position.statement == 0) return status;
  return Annotate(status,
                  absl::StrCat(position.line > 1 ? absl::StrCat("line ", position.line, ", ") : "",
                               "column ", position.column));
}

}  // namespace gpuferry::server
