#pragma once

#include "client/cpp/src/ops/whole_arrays.h"

namespace gpuferry {

// A program that runs in one Evaluate, with its arrays whole on the device.
struct WholeProgram {
  absl::Status Into(const Output& out) const;
  absl::StatusOr<Buffer> ToBuffer() const;
  absl::StatusOr<Number> ToNumber() const;

  Router& router;
  const std::string& text;
  const Arguments& arguments;
  const CallOptions& options;
  absl::Status why;  // it could not be streamed, if that was tried
};

inline absl::Status NotOneResult() {
  return absl::InvalidArgumentError("the program ends in a tuple; use EvaluateProgram");
}

}  // namespace gpuferry
