#pragma once

// Where Python's own rules apply, and not NumPy's. These throw ProgramError.

#include <optional>
#include <span>

#include "server/expr/value.h"

namespace gpuferry::server {

// Python itself applies an operator to its own numbers, and its ints neither wrap nor stay ints
// under a negative power. Gives nothing where NumPy's rules have the same outcome.
std::optional<Value> ApplyAsPython(Op op, std::span<const Value> args);

// Python's int() of a constant.
Integer Truncated(const Value& number);

// A constant as an element of an array. Python's numbers have to fit; NumPy's are cast.
Value AsElement(const Value& number, Dtype dtype);

}  // namespace gpuferry::server
