#pragma once

// What the unary and the streamed form of Evaluate share.

#include <utility>

#include "absl/status/statusor.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/engine/job.h"
#include "server/expr/checker.h"

namespace gpuferry::server {

// `scope` has the arrays. `expected` may be null.
absl::StatusOr<Checked> CheckExpression(const v1::Expression& expression, Scope scope,
                                        const v1::Expectation* expected);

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
