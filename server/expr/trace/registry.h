#pragma once

// The names that the language itself defines, apart from the element-wise functions.

#include <cstddef>
#include <string_view>

#include "server/expr/trace/arguments.h"
#include "server/expr/typing/parameters.h"

namespace gpuferry::server {

struct Callable {
  std::string_view name;  // for errors
  Parameters parameters;
  Object (*call)(const Arguments&);
  bool gives_scalars;  // A 0-d result stands for a NumPy scalar.
};

// Each gives null if there is none. A function's name includes its module.
const Callable* FindFunction(std::string_view name);
const Callable* FindMethod(std::string_view name);
const Callable* FindAttribute(std::string_view name);
const Object* FindConstant(std::string_view name);

// What a name that is not bound stands for. Throws if that is nothing.
const Object& ConstantCalled(std::string_view name, bool of_numpy);

// With one argument, `where` is not element-wise.
inline bool IsNonzeroCall(std::string_view name, size_t arguments) {
  return arguments == 1 && name == "where";
}

}  // namespace gpuferry::server
