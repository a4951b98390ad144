#pragma once

// Applies NumPy's typing rules to the operations. Errors are thrown as ProgramError.

#include <initializer_list>
#include <span>

#include "server/expr/value.h"

namespace gpuferry::server {

// Constants are folded here. A subclass records the rest: as a flat program, or in a graph.
class Builder {
 public:
  // As NumPy's function does it, with promotion.
  Value Apply(Op op, std::span<const Value> args);
  Value Apply(Op op, std::initializer_list<Value> args) { return Apply(op, std::span(args)); }

  // Converts the arguments to `dtype`, and applies `op` in it.
  Value Compute(Op op, Dtype dtype, std::span<const Value> args);
  Value Compute(Op op, Dtype dtype, std::initializer_list<Value> args) {
    return Compute(op, dtype, std::span(args));
  }

  // Fails only for a Python int that does not fit.
  Value Cast(const Value& value, Dtype dtype);

 protected:
  ~Builder() = default;

  // Gives the `instruction` of the result. Some argument is no constant, and all are converted.
  virtual uint32_t Record(Op op, Dtype result, std::span<const Value> args) = 0;

 private:
  Value Arithmetic(Op op, Dtype dtype, std::span<const Value> args);
  Value CompareIntegers(Op op, std::span<const Value> args);
  Value Emit(Op op, Dtype result, std::span<const Value> args);
};

}  // namespace gpuferry::server
