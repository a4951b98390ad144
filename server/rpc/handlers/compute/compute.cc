#include "server/rpc/handlers/compute/compute.h"

#include <algorithm>

#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/conversions.h"
#include "server/rpc/handlers/compute/computation.h"

namespace gpuferry::server {
namespace {

v1::ResultForm FormOf(const v1::EvaluateRequest& request, Dtype dtype) {
  if (request.result_form() != v1::RESULT_FORM_UNSPECIFIED) return request.result_form();
  const bool raw = std::ranges::any_of(
      request.arrays(), [](const auto& entry) { return !entry.second.raw().empty(); });
  return raw || !CheckFmaDtype(dtype).ok() ? v1::RESULT_FORM_RAW : v1::RESULT_FORM_NUMBERS;
}

}  // namespace

absl::Status ServeCheckExpression(const v1::CheckExpressionRequest& request,
                                  v1::CheckExpressionResponse& response) {
  Scope scope;
  for (const auto& [name, dtype] : request.arrays()) {
    GF_ASSIGN_OR_RETURN(scope.arrays[name], FromProto(dtype));
  }
  GF_ASSIGN_OR_RETURN(const Computation checked,
                      Computation::Of(request.expression(), std::move(scope), nullptr));
  response.set_dtype(ToProto(checked.program.dtype));
  response.set_reduction(static_cast<v1::Reduction>(checked.program.reduction));
  return absl::OkStatus();
}

absl::Status ServeEvaluate(const Caller& caller, const v1::EvaluateRequest& request,
                           v1::EvaluateResponse& response) {
  Job job(caller);
  GF_ASSIGN_OR_RETURN(Operands operands, Operands::Resolve(job, request.arrays()));
  GF_RETURN_IF_ERROR(operands.Broadcast(job));
  GF_ASSIGN_OR_RETURN(const Computation computation,
                      Computation::Of(request.expression(), std::move(operands.scope),
                                      request.has_expected() ? &request.expected() : nullptr));
  Result result(caller, job, *response.mutable_result());
  GF_RETURN_IF_ERROR(result.OpenOutput(request));
  GF_ASSIGN_OR_RETURN(
      const std::optional<Partial> partial,
      Compute(job, computation, operands, FormOf(request, computation.program.dtype), result));
  if (partial) *response.mutable_partial() = ToProto(*partial);
  return Respond(job, result, response);
}

}  // namespace gpuferry::server
