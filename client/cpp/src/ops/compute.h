#pragma once

#include "client/cpp/src/ops/bound_expression.h"
#include "client/cpp/src/ops/exchange.h"

namespace gpuferry {

// Gives a number only for a reduction.
absl::StatusOr<std::optional<Number>> Compute(DaemonConnection& daemon, CallContext& context,
                                              const BoundExpression& bound);

// A call for items that use the same elements of the buffers as the flat `part`.
Exchange<v1::StreamEvaluateRequest, v1::StreamEvaluateResponse> ItemStream(
    const BoundExpression& bound, const Operands& part);

}  // namespace gpuferry
