#pragma once

// What FMA and Evaluate share, unary or streamed.

#include <utility>

#include "absl/status/statusor.h"

#include "server/engine/exec/job.h"
#include "server/expr/checker.h"
#include "server/rpc/call_metadata.h"
#include "server/rpc/handlers/compute/result.h"

namespace gpuferry::server {

absl::StatusOr<Value> ValueOf(const v1::Scalar& proto);

// Tells the client if `status` says that a program needs whole arrays, and returns it.
absl::Status NoteWholeArrays(CallMetadata& call, absl::Status status);

// What a call computes element by element.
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

// Combines the partial results that a reducing kernel gives.
class Reducer {
 public:
  explicit Reducer(const Program& program) : total_(program.reduction, program.dtype) {}
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;

  Target target() const { return ToPartials{&sink_}; }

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
