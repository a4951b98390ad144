#include "server/rpc/evaluate.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

#include "gpuferry/status_macros.h"
#include "gpuferry/text.h"
#include "gpuferry/wire.h"
#include "server/rpc/evaluation.h"
#include "server/rpc/operands.h"

namespace gpuferry::server {
namespace {

v1::ResultForm FormOf(const v1::EvaluateRequest& request, Dtype dtype) {
  if (request.result_form() != v1::RESULT_FORM_UNSPECIFIED) return request.result_form();
  const bool raw = std::ranges::any_of(
      request.arrays(), [](const auto& entry) { return !entry.second.raw().empty(); });
  return raw || !CheckFmaDtype(dtype).ok() ? v1::RESULT_FORM_RAW : v1::RESULT_FORM_NUMBERS;
}

absl::StatusOr<Target> Prepare(Job& job, const v1::EvaluateRequest& request, const Program& program,
                               const Operands& operands, const ArraySpec& spec, Result& result) {
  GF_ASSIGN_OR_RETURN(const std::optional<Resident> output, Resident::OutputOf(job, request));
  if (!output) return result.Create(FormOf(request, spec.dtype), spec);
  if (output->spec != spec) {
    return absl::InvalidArgumentError(absl::StrCat("the result is ", spec.ToString(),
                                                   " but the output is ", output->spec.ToString()));
  }
  if (program.reduction == Reduction::kNone) GF_RETURN_IF_ERROR(operands.CheckApartFrom(*output));
  return result.Reuse(*output);
}

absl::Status Deliver(Job& job, const Number& number, const Target& target) {
  if (target.sink != nullptr) {
    Slot none;
    (*target.sink)(number.bytes(), none);
    return absl::OkStatus();
  }
  ByteReader bytes(number.bytes());
  GF_RETURN_IF_ERROR(job.CopyIn(bytes, target.resident));
  return job.Settle();
}

}  // namespace

absl::Status ServeCheckExpression(const v1::CheckExpressionRequest& request,
                                  v1::CheckExpressionResponse& response) {
  Scope scope;
  for (const auto& [name, dtype] : request.arrays()) {
    GF_ASSIGN_OR_RETURN(scope.arrays[name], FromProto(dtype));
  }
  GF_ASSIGN_OR_RETURN(const Checked checked,
                      CheckExpression(request.expression(), std::move(scope), nullptr));
  response.set_dtype(ToProto(checked.program.dtype));
  response.set_reduction(static_cast<v1::Reduction>(checked.program.reduction));
  return absl::OkStatus();
}

absl::Status ServeEvaluate(const Caller& caller, const v1::EvaluateRequest& request,
                           v1::EvaluateResponse& response) {
  Job job(caller);
  GF_ASSIGN_OR_RETURN(Operands operands, Operands::Resolve(job, request.arrays()));
  Scope scope;
  for (const auto& [name, operand] : operands.by_name)
    scope.arrays.emplace(name, operand.spec.dtype);
  GF_ASSIGN_OR_RETURN(const Checked checked,
                      CheckExpression(request.expression(), std::move(scope),
                                      request.has_expected() ? &request.expected() : nullptr));
  const Program& program = checked.program;
  const bool reduces = program.reduction != Reduction::kNone;
  const ArraySpec elements = {program.dtype, operands.shape};
  Result result(caller, job, *response.mutable_result());
  GF_ASSIGN_OR_RETURN(const Target output,
                      Prepare(job, request, program, operands,
                              reduces ? ArraySpec{program.dtype} : elements, result));

  GF_ASSIGN_OR_RETURN(const Kernel* kernel, job.GetKernel(program));

  absl::InlinedVector<Source, 4> sources;
  for (const std::string& name : checked.inputs)
    sources.push_back(operands.by_name.at(name).AsSource());
  Reducer reducer(program);
  Target target = reduces ? reducer.target() : output;
  GF_RETURN_IF_ERROR(
      job.Compute(*kernel, sources, target, elements.ElementCount(), checked.scalars));
  GF_RETURN_IF_ERROR(job.Settle());
  if (reduces) {
    const Partial partial = reducer.Take(elements.ElementCount());
    GF_ASSIGN_OR_RETURN(const Number number, partial.Finish());
    GF_RETURN_IF_ERROR(Deliver(job, number, output));
    *response.mutable_partial() = ToProto(partial);
  }
  if (request.result_form() == v1::RESULT_FORM_NEW_BUFFER) GF_RETURN_IF_ERROR(caller.interrupt());
  if (const auto buffer = result.Commit()) *response.mutable_buffer() = ToProto(*buffer);
  *response.mutable_timing() = ToProto(job.timing());
  return absl::OkStatus();
}

}  // namespace gpuferry::server
