// The unary computations. FMA and Evaluate differ only in how a request is read.

#include "server/rpc/handlers/compute/compute.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/conversions.h"
#include "server/rpc/handlers/compute/computation.h"
#include "server/rpc/handlers/program/evaluate_program.h"

namespace gpuferry::server {
namespace {

absl::StatusOr<Operands> ResolveOperands(Job& job, const v1::FusedMultiplyAddRequest& request) {
  const std::array present = {request.has_a(), request.has_b(), request.has_c()};
  const std::array protos = {&request.a(), &request.b(), &request.c()};
  std::array<Operand, 3> operands;
  for (size_t i = 0; i < operands.size(); ++i) {
    absl::StatusOr<Operand> operand = present[i] ? Operand::Resolve(job, *protos[i])
                                                 : absl::InvalidArgumentError("it is missing");
    if (!operand.ok()) {
      return Annotate(operand.status(), absl::StrCat("operand ", kFmaOperandNames[i]));
    }
    operands[i] = *std::move(operand);
  }
  const auto* typed = std::ranges::find_if(operands, &Operand::typed);
  const Dtype implied = (typed == operands.end() ? operands[0] : *typed).spec.dtype;
  Operands all;
  for (size_t i = 0; i < operands.size(); ++i) {
    Dtype& dtype = operands[i].spec.dtype;
    if (!operands[i].typed) dtype = implied;
    GF_RETURN_IF_ERROR(CheckFmaOperand({implied}, kFmaOperandNames[i], {dtype}));
    all.by_name.emplace(kFmaOperandNames[i], std::move(operands[i]));
  }
  return all;
}

absl::StatusOr<Computation> ComputationOf(const v1::FusedMultiplyAddRequest&,
                                          const Operands& operands) {
  return Computation::Fma(operands.by_name.begin()->second.spec.dtype, operands.scope);
}

absl::StatusOr<Computation> ComputationOf(const v1::EvaluateRequest& request,
                                          const Operands& operands) {
  return Computation::Of(request.expression(), operands.scope,
                         request.has_expected() ? &request.expected() : nullptr);
}

bool HasRawOperand(const v1::FusedMultiplyAddRequest& request) {
  return !request.a().raw().empty() || !request.b().raw().empty() || !request.c().raw().empty();
}

bool HasRawOperand(const v1::EvaluateRequest& request) {
  return std::ranges::any_of(request.arrays(),
                             [](const auto& entry) { return !entry.second.raw().empty(); });
}

template <typename Request>
v1::ResultForm FormOf(const Request& request) {
  const bool raw = request.result_form() == v1::RESULT_FORM_UNSPECIFIED && HasRawOperand(request);
  return raw ? v1::RESULT_FORM_RAW : request.result_form();
}

absl::Status Deliver(Job& job, const Number& number, const Target& target) {
  if (const auto* to_sink = std::get_if<ToSink>(&target)) {
    Slot none;
    (*to_sink->sink)(number.bytes(), none);
    return absl::OkStatus();
  }
  ByteReader bytes(number.bytes());
  GF_RETURN_IF_ERROR(job.CopyIn(bytes, std::get<ToMemory>(target).next));
  return job.Drain();
}

// Computes into `result` and drains. Gives the Partial of a reduction.
absl::StatusOr<std::optional<Partial>> Compute(Job& job, const Computation& computation,
                                               Operands& operands, v1::ResultForm form,
                                               Result& result) {
  const ArraySpec elements = {computation.program.dtype, operands.shape};
  const ArraySpec spec = computation.reduces() ? ArraySpec{elements.dtype} : elements;
  if (const std::optional<Resident>& output = result.output()) {
    GF_RETURN_IF_ERROR(CheckOutput(spec, output->spec));
    if (!computation.reduces()) GF_RETURN_IF_ERROR(operands.CheckApartFrom(*output));
  }
  GF_ASSIGN_OR_RETURN(const Target output, result.Prepare(form, spec));
  GF_ASSIGN_OR_RETURN(const Kernel* kernel, computation.GetKernel(job));

  absl::InlinedVector<Source, 4> sources;
  for (const std::string& name : computation.inputs)
    sources.push_back(operands.by_name.at(name).AsSource());
  Reducer reducer(computation.program);
  Target target = computation.reduces() ? reducer.target() : output;
  const uint64_t count = elements.ElementCount();
  GF_RETURN_IF_ERROR(job.Compute(*kernel, sources, target, count, computation.scalars));
  GF_RETURN_IF_ERROR(job.Drain());
  if (!computation.reduces()) return std::nullopt;
  const Partial partial = reducer.Take(count);
  GF_ASSIGN_OR_RETURN(const Number number, partial.Finish());
  GF_RETURN_IF_ERROR(Deliver(job, number, output));
  return partial;
}

template <typename Request>
void FreeBuffers(const CallInfo& call, const Request& request) {
  for (const std::string& id : request.free_buffer_ids())
    call.engine.buffers().Free(call.account, id).IgnoreError();
}

// Computes element by element.
template <typename Request, typename Response>
absl::Status ServeFlat(const CallInfo& call, Job& job, const Request& request, Operands& operands,
                       Response& response) {
  GF_RETURN_IF_ERROR(operands.Broadcast(job));
  GF_ASSIGN_OR_RETURN(const Computation computation, ComputationOf(request, operands));
  Result result(call, job, *response.mutable_result());
  GF_RETURN_IF_ERROR(result.OpenOutput(request));
  if (std::is_same_v<Request, v1::FusedMultiplyAddRequest> && result.output()) {
    GF_RETURN_IF_ERROR(CheckFmaOperand(operands.by_name.begin()->second.spec, "the output",
                                       result.output()->spec));
  }
  GF_ASSIGN_OR_RETURN(const std::optional<Partial> partial,
                      Compute(job, computation, operands, FormOf(request), result));
  if constexpr (requires { response.partial(); }) {
    if (partial) *response.mutable_partial() = ToProto(*partial);
  }
  GF_ASSIGN_OR_RETURN(const std::optional<BufferInfo> buffer, result.Commit());
  if (buffer) *response.mutable_buffer() = ToProto(*buffer);
  *response.mutable_timing() = ToProto(job.timing());
  return absl::OkStatus();
}

}  // namespace

absl::Status ServeFma(const CallInfo& call, const v1::FusedMultiplyAddRequest& request,
                      v1::FusedMultiplyAddResponse& response) {
  FreeBuffers(call, request);
  Job job(call);
  GF_ASSIGN_OR_RETURN(Operands operands, ResolveOperands(job, request));
  return ServeFlat(call, job, request, operands, response);
}

absl::Status ServeEvaluate(const CallInfo& call, const v1::EvaluateRequest& request,
                           v1::EvaluateResponse& response) {
  FreeBuffers(call, request);
  Job job(call);
  // A caller that says what it expects may be sending one piece of its arrays.
  const bool whole = !request.has_expected();
  if (!whole || (!request.explain() && request.arrays().size() <= kMaxArrays)) {
    GF_ASSIGN_OR_RETURN(Operands operands, Operands::Resolve(job, request.arrays()));
    if (!whole || operands.AreFlat()) {
      absl::Status status = ServeFlat(call, job, request, operands, response);
      if (!whole || !NeedsWholeArrays(status))
        return NoteWholeArrays(call.metadata, std::move(status));
    }
  }
  return EvaluateProgram(call, job, request, FormOf(request), response);
}

absl::Status ServeCheckExpression(const CallInfo& call, const v1::CheckExpressionRequest& request,
                                  v1::CheckExpressionResponse& response) {
  Scope scope;
  for (const auto& [name, dtype] : request.arrays()) {
    GF_ASSIGN_OR_RETURN(scope.arrays[name], FromProto(dtype));
  }
  const absl::StatusOr<Computation> checked =
      Computation::Of(request.expression(), std::move(scope), nullptr);
  GF_RETURN_IF_ERROR(NoteWholeArrays(call.metadata, checked.status()));
  response.set_dtype(ToProto(checked->program.dtype));
  response.set_reduction(static_cast<v1::Reduction>(checked->program.reduction));
  return absl::OkStatus();
}

}  // namespace gpuferry::server
