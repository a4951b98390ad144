#pragma once

#include "client/cpp/src/ops/operands.h"
#include "gpuferry/expression.h"

namespace gpuferry {

// "the daemon at ADDRESS is too old"
std::string TooOld(DaemonConnection& daemon);

// An expression with its arguments, whose memory must outlive it. Only the daemon reads the text.
struct BoundExpression {
  // With arrays of any shapes and dtypes, for a call that takes them whole.
  static absl::StatusOr<BoundExpression> BindWhole(const std::string& text,
                                                   const Arguments& arguments,
                                                   const Output* out = nullptr);
  // For streaming. This and SetOutput mark what only a whole program can take.
  static absl::StatusOr<BoundExpression> Bind(const std::string& text, const Arguments& arguments);
  // Also checks the dtypes. Those of 0-d operands beside others promote as in any expression.
  static absl::StatusOr<BoundExpression> BindFma(const Input& a, const Input& b, const Input& c);
  absl::Status Add(const Arguments& arguments);
  // Takes the 0-d arrays out of `operands`, to stand for each element.
  absl::Status Broadcast();
  // Makes it element-wise into `array`, after which nothing can be added.
  absl::Status SetOutput(const Output& array);

  RoutingHints hints() const;
  v1::Expectation expected() const;

  // Fails if the daemon would ignore a field. Otherwise runs `call`, and says if it was refused for
  // the daemon's age.
  absl::Status IfUnderstood(DaemonConnection& daemon, const CallOptions& options,
                            absl::FunctionRef<absl::Status()> call) const;
  absl::StatusOr<ResultType> Check(DaemonConnection& daemon, const CallOptions& options) const;

  v1::Expression expression;
  Operands operands;
  std::vector<Operand> uniforms;  // 0-d buffers beside them
  bool plain_fma = false;         // It has methods of its own, whose kernel is precompiled.

 private:
  absl::Status Collect(const Arguments& arguments);
  absl::Status Flatten();
  absl::Status AppendOutput(const Output& array);
};

}  // namespace gpuferry
