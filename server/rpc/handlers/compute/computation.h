#pragma once

// What FMA and Evaluate share, unary or streamed.

#include <optional>
#include <utility>

#include "absl/status/statusor.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/conversions.h"
#include "server/engine/exec/job.h"
#include "server/expr/checker.h"
#include "server/rpc/handlers/compute/result.h"

namespace gpuferry::server {

// What a call computes.
struct Computation : Checked {
  // `scope` has the arrays, the 0-d ones perhaps as scalars. `expected` may be null.
  static absl::StatusOr<Computation> Of(const v1::Expression& expression, Scope scope,
                                        const v1::Expectation* expected);
  // `scope` has a, b and c, of this dtype.
  static absl::StatusOr<Computation> Fma(Dtype dtype, const Scope& scope);

  bool reduces() const { return program.reduction != Reduction::kNone; }
  absl::StatusOr<const Kernel*> GetKernel(Job& job) const;

  bool precompiled = false;  // the FMA of three arrays, whose program has only its dtype
};

// Computes into `result` and drains. Gives the Partial of a reduction.
absl::StatusOr<std::optional<Partial>> Compute(Job& job, const Computation& computation,
                                               Operands& operands, v1::ResultForm form,
                                               Result& result);

// Commits the result, and describes it and the job.
template <typename Response>
absl::Status Respond(const Job& job, Result& result, Response& response) {
  GF_ASSIGN_OR_RETURN(const std::optional<BufferInfo> buffer, result.Commit());
  if (buffer) *response.mutable_buffer() = ToProto(*buffer);
  *response.mutable_timing() = ToProto(job.timing());
  return absl::OkStatus();
}

// Combines the partial results that a reducing kernel gives.
class Reducer {
 public:
  explicit Reducer(const Program& program) : total_(program.reduction, program.dtype) {}
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;

  Target target() const { return {.element_size = 8, .sink = &sink_, .reduces = true}; }

  // What has arrived, which came of `count` elements. Then it starts afresh.
  Partial Take(uint64_t count) {
    total_.count = count;
    return std::exchange(total_, Partial(total_.reduction, total_.dtype));
  }

 private:
  Partial total_;
  const Sink sink_ = [this](std::span<const std::byte> values, Slot&) {
    total_.Accumulate(values);
  };
};

}  // namespace gpuferry::server
