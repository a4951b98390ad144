#pragma once

// What calls, attributes, operators and subscripts do to objects. These throw ProgramError.

#include <span>
#include <string_view>

#include "server/expr/syntax/statement.h"
#include "server/expr/trace/object.h"

namespace gpuferry::server {

// The last arguments have the keywords. The call may move from them.
struct CallArguments {
  std::span<Object> values;
  std::span<const std::string_view> keywords;
};

Object CallFunction(Graph& graph, const SyntaxNode& call, CallArguments args);
// The first argument is the object.
Object CallMethod(Graph& graph, std::string_view name, CallArguments args);
Object GetAttribute(Graph& graph, const Object& object, std::string_view name);

// `b` is null for a unary operator.
Object ApplyOperator(Graph& graph, std::string_view op, const Object& a, const Object* b);
Object GetItem(Graph& graph, const Object& object, const Object& index);
// Each is None or an integer.
Slice MakeSlice(const Object& start, const Object& stop, const Object& step);

}  // namespace gpuferry::server
