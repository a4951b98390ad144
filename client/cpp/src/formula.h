#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "client/cpp/src/fleet.h"
#include "gpuferry/expression.h"

namespace gpuferry {

// An expression with its arguments, which must outlive it. Only the daemon reads the text.
struct Formula {
  struct Array {
    const std::string* name;
    const Input* input;
  };

  static absl::StatusOr<Formula> Bind(const std::string& text, const Arguments& arguments);
  absl::Status Add(const Arguments& arguments);
  // Takes the 0-d arrays out of `arrays`, to stand for each element.
  absl::Status Broadcast();
  // Makes it element-wise into `array`. Until then it is a reduction.
  absl::Status SetOutput(const Output& array);

  uint64_t count() const { return ArraySpec{.shape = shape}.ElementCount(); }
  // What has to move between this process and the daemon.
  uint64_t host_bytes() const;
  Needs needs() const;
  v1::Expectation expected() const;
  // For a stream whose items stand for `count` elements from `first`.
  v1::StreamEvaluateHeader Header(uint64_t first, uint64_t count) const;

  // Fails if the daemon would ignore a field. Otherwise runs `call`, and says if it was refused for
  // the daemon's age.
  absl::Status IfUnderstood(Session& session, const CallOptions& options,
                            absl::FunctionRef<absl::Status()> call) const;

  v1::Expression expression;
  std::vector<Array> arrays;                         // of `shape`
  std::vector<Array> uniforms;                       // 0-d buffers beside them
  std::vector<std::shared_ptr<const Input>> copies;  // of those that the output overlaps in part
  Shape shape;
  const Output* out = nullptr;
};

absl::StatusOr<ResultType> CheckFormula(Session& session, const Formula& formula,
                                        const CallOptions& options);

// Gives a number only for a reduction.
absl::StatusOr<std::optional<Number>> RunFormula(Session& session, Operation& operation,
                                                 const Formula& formula);

}  // namespace gpuferry
