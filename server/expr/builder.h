#pragma once

// Applies NumPy's typing rules to operations and collects the instructions that result.

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "server/expr/program.h"

namespace gpuferry::server {

// The result of an instruction, or else a constant. Work on constants alone is done at once, so
// only its outcome reaches the kernel. No type ever depends on a constant's value.
struct Value {
  static Value Of(const Scalar& scalar);

  Dtype dtype;
  std::optional<uint16_t> instruction;
  uint64_t bits = 0;  // of a constant, in its register type
  bool weak = false;  // a Python number, which adapts to what it meets
};

class Builder {
 public:
  Value Input(Dtype dtype);

  // `name` is an operator or a function. Errors do not say where.
  absl::StatusOr<Value> Apply(std::string_view name, std::span<const Value> args);

  // Refuses a program that has grown past its limits.
  absl::Status CheckSize() const;

  void Finish(Value result, Reduction reduction);

  Program program;
  std::vector<uint64_t> scalars;

 private:
  absl::StatusOr<Value> Typed(const Signature& signature, std::span<const Value> args);
  absl::StatusOr<Value> Arithmetic(const Signature& signature, Dtype dtype,
                                   std::span<const Value> args);
  absl::StatusOr<Value> Clip(std::span<const Value> args);
  // Converts the arguments to `dtype` and applies `op`, which gives the same dtype or `result`.
  absl::StatusOr<Value> Compute(Op op, Dtype dtype, std::span<const Value> args,
                                std::optional<Dtype> result = {});
  absl::StatusOr<Value> Adapt(const Value& value, Dtype dtype);
  Value Cast(Value value, Dtype dtype);
  Value Emit(Op op, Dtype result, std::span<const Value> args);
  uint16_t Place(const Value& value);
};

}  // namespace gpuferry::server
