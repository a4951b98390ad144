#pragma once

// What Evaluate and RunSession share: an array program's operands, results, errors and plan, as
// messages.

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/engine/exec/job.h"
#include "server/engine/program/array_session.h"

namespace gpuferry::server {

template <typename T>
using Named = google::protobuf::Map<std::string, T>;
template <typename T>
using Repeated = google::protobuf::RepeatedPtrField<T>;

// Binds them all, and returns the first error. An operand that fails poisons its name.
absl::Status BindOperands(ArraySession& session, Job& job, const Named<v1::Operand>& arrays,
                          const Named<v1::Scalar>& scalars);

struct ProgramResults {
  std::vector<Tensor> tensors;
  bool is_tuple;
};

// Runs `text`, whose last statement is an expression. Nothing is computed yet.
absl::StatusOr<ProgramResults> TraceResults(ArraySession& session, const std::string& text);

// Adds each result inline or as a new buffer. After an error there is no new buffer.
absl::Status DeliverResults(const Caller& caller, ArraySession& session,
                            std::span<const Tensor> results, v1::ResultForm form,
                            Repeated<v1::Operand>& operands, Repeated<v1::Buffer>& buffers);

absl::Status DeliverPlan(ArraySession& session, Repeated<v1::PlanStep>& plan);

v1::ProgramError ErrorToProto(const absl::Status& status);

}  // namespace gpuferry::server
