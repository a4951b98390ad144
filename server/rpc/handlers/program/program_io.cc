#include "server/rpc/handlers/program/program_io.h"

#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "gpuferry/wire/conversions.h"
#include "gpuferry/wire/transport.h"
#include "server/rpc/handlers/compute/computation.h"

namespace gpuferry::server {
namespace {

constexpr size_t kMaxResults = 256;

absl::StatusOr<Object> Load(ArraySession& session, Job& job, const v1::Operand& proto) {
  GF_ASSIGN_OR_RETURN(Operand operand, Operand::Resolve(job, proto));
  const TensorSpec spec = {operand.spec.dtype,
                           {operand.spec.shape.begin(), operand.spec.shape.end()}};
  if (const std::optional<Resident>& resident = operand.resident) {
    GF_ASSIGN_OR_RETURN(const Tensor tensor, session.Import(resident->buffer->shared_from_this(),
                                                            resident->offset(), spec));
    return Object(Array::Viewing(tensor));
  }
  ByteReader& bytes = *operand.values;
  GF_ASSIGN_OR_RETURN(const Tensor tensor,
                      session.Write(spec, bytes.remaining() > 0 ? bytes.Next(bytes.remaining())
                                                                : std::span<const std::byte>()));
  return Object(tensor);
}

absl::StatusOr<Object> Load(ArraySession&, Job&, const v1::Scalar& proto) {
  GF_ASSIGN_OR_RETURN(const Value value, ValueOf(proto));
  return Object(value);
}

}  // namespace

absl::Status BindOperands(ArraySession& session, Job& job, const Named<v1::Operand>& arrays,
                          const Named<v1::Scalar>& scalars) {
  absl::Status first;
  const auto bind = [&](const std::string& name, absl::StatusOr<Object> value) {
    if (!value.ok()) value = Annotate(value.status(), "operand " + Quote(name));
    first.Update(value.status());
    first.Update(session.tracer().Bind(name, std::move(value)));
  };
  for (const auto& [name, proto] : arrays) bind(name, Load(session, job, proto));
  for (const auto& [name, proto] : scalars) {
    bind(name, arrays.contains(name)
                   ? absl::InvalidArgumentError("it is both an array and a scalar")
                   : Load(session, job, proto));
  }
  return first;
}

absl::StatusOr<ProgramResults> TraceResults(ArraySession& session, const std::string& text) {
  GF_ASSIGN_OR_RETURN(const Object value, session.tracer().Evaluate(text));
  GF_ASSIGN_OR_RETURN(std::vector<Tensor> tensors, session.tracer().ResultsOf(value));
  if (tensors.size() > kMaxResults)
    return absl::InvalidArgumentError(
        absl::StrCat("a program gives up to ", kMaxResults, " results"));
  const Sequence* sequence = value.As<Sequence>();
  return ProgramResults{std::move(tensors), sequence != nullptr && !sequence->is_list};
}

absl::Status DeliverResults(const Caller& caller, ArraySession& session,
                            std::span<const Tensor> results, v1::ResultForm form,
                            Repeated<v1::Operand>& operands, Repeated<v1::Buffer>& buffers) {
  std::vector<BufferRef> made;
  // A shape takes less than 1 KiB, and a plan less than 1 MiB.
  uint64_t room = kMaxInlineResultBytes - (results.size() > 1 ? results.size() * kKiB : 0) -
                  (session.executor().explaining() ? kMiB : 0);
  for (const Tensor& result : results) {
    const ArraySpec spec = {result.dtype(), {result.shape().begin(), result.shape().end()}};
    GF_ASSIGN_OR_RETURN(const v1::ResultForm own, ChooseForm(form, spec, room));
    v1::Operand& proto = *operands.Add();
    if (own == v1::RESULT_FORM_NEW_BUFFER) {
      GF_ASSIGN_OR_RETURN(made.emplace_back(), session.Keep(result));
      proto.set_buffer_id(made.back()->id);
    } else {
      GF_ASSIGN_OR_RETURN(const std::vector<std::byte> bytes, session.Read(result));
      Slot none;
      InlineSink(own, spec, proto)(bytes, none);
    }
  }
  if (!made.empty()) GF_RETURN_IF_ERROR(caller.interrupt());  // Nobody would learn the ids.
  for (const BufferRef& buffer : made) *buffers.Add() = ToProto(caller.Publish(buffer));
  return absl::OkStatus();
}

absl::Status DeliverPlan(ArraySession& session, Repeated<v1::PlanStep>& plan) {
  GF_ASSIGN_OR_RETURN(const std::vector<PlanStep> steps, session.executor().StopExplaining());
  for (const PlanStep& step : steps) {
    v1::PlanStep& proto = *plan.Add();
    proto.set_description(step.description);
    proto.set_statement(step.position.statement);
    proto.set_label(step.position.label);
    proto.set_moved_bytes(step.bytes);
    proto.set_time_ms(absl::ToDoubleMilliseconds(step.time));
  }
  return absl::OkStatus();
}

v1::ProgramError ErrorToProto(const absl::Status& status) {
  v1::ProgramError proto;
  const Position position = PositionOf(status);
  proto.set_code(static_cast<uint32_t>(status.code()));
  proto.set_kind(static_cast<v1::ErrorKind>(KindOf(status)));
  proto.set_message(status.message());
  proto.set_statement(position.statement);
  proto.set_line(position.line);
  proto.set_column(position.column);
  proto.set_label(position.label);
  return proto;
}

}  // namespace gpuferry::server
