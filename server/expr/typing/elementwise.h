#pragma once

// The language's element-wise operators and functions, by name.

#include <cstddef>
#include <span>
#include <string_view>

#include "server/expr/typing/builder.h"
#include "server/expr/typing/parameters.h"

namespace gpuferry::server {

// The arguments of an element-wise function, by the position of their parameters.
struct Operands {
  bool Has(size_t i) const { return i < values.size() && (omitted >> i & 1) == 0; }
  const Value& operator[](size_t i) const { return values[i]; }
  Value Or(size_t i, const Value& otherwise) const { return Has(i) ? values[i] : otherwise; }

  std::span<const Value> values;
  unsigned omitted = 0;  // a bit for each optional one that is None or left out
};

// A function that is written in terms of the operations.
struct Composite {
  const char* names;       // with spaces between them
  const char* parameters;  // as Function::parameters describes them
  Value (*apply)(Builder&, const Operands&);
};
std::span<const Composite> Composites();

struct Elementwise {
  Value Apply(Builder& builder, const Operands& args) const;

  const Parameters* parameters;
  Op op{};
  const Composite* composite = nullptr;  // instead of `op`
  // An operator leaves Python's numbers Python's, but a NumPy function gives a NumPy type.
  bool is_operator = false;
};

// Null if there is none. Without "np." in front, `pow` is Python's.
const Elementwise* FindElementwise(std::string_view name, bool of_numpy = true);
// Likewise, but with one argument "-" and "+" are the unary operators.
const Elementwise* FindOperator(std::string_view name, size_t arity);

}  // namespace gpuferry::server
