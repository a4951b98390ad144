#pragma once

// Applies NumPy's typing rules to operations and collects the instructions that result.

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "server/expr/program.h"
#include "server/expr/value.h"

namespace gpuferry::server {

class Builder {
 public:
  Value Input(Dtype dtype);

  // `name` is an operator or a function. Errors do not say where.
  absl::StatusOr<Value> Apply(std::string_view name, std::span<const Value> args);

  // Refuses a program that has grown past its limits.
  absl::Status CheckSize() const;

  // The result is cast to `dtype`, if that is given.
  absl::Status Finish(const Value& result, Reduction reduction, std::optional<Dtype> dtype);

  Program program;
  std::vector<uint64_t> scalars;

 private:
  absl::StatusOr<Value> Typed(const Signature& signature, std::span<const Value> args);
  absl::StatusOr<Value> Arithmetic(Op op, Dtype dtype, std::span<const Value> args);
  absl::StatusOr<Value> CompareIntegers(Op op, std::span<const Value> args);
  absl::StatusOr<Value> Clip(std::span<const Value> args);
  absl::StatusOr<Value> Round(std::span<const Value> args);
  // Converts the arguments to `dtype` and applies `op`, which gives the same dtype or `result`.
  absl::StatusOr<Value> Compute(Op op, Dtype dtype, std::span<const Value> args,
                                std::optional<Dtype> result = {});
  // Converts any value, and fails only for a Python int that does not fit.
  absl::StatusOr<Value> Adapt(const Value& value, Dtype dtype);
  Value Cast(Value value, Dtype dtype);
  Value Emit(Op op, Dtype result, std::span<const Value> args);
  uint16_t Place(const Value& value);
};

}  // namespace gpuferry::server
