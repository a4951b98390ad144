#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/expr/trace/object.h"

namespace gpuferry::server {

// One argument of a call. Each conversion throws a ProgramError that names the function and the
// parameter.
class Argument {
 public:
  Argument(Graph& graph, const Object& object, std::string_view function, std::string_view name)
      : graph_(graph), object_(object), function_(function), name_(name) {}

  // False if it was left out, or is None.
  explicit operator bool() const { return object_.As<None>() == nullptr; }
  const Object& object() const { return object_; }

  // As numpy.asarray: it takes arrays, numbers and nested sequences of them.
  Array AsArray(std::optional<Dtype> dtype = {}) const;
  Tensor AsTensor(std::optional<Dtype> dtype = {}) const { return AsArray(dtype).Read(); }
  // A sequence's items, or the rows of an array.
  std::vector<Argument> Items() const;

  // These take a 0-d array too, and then wait for it.
  int64_t AsInt() const;
  double AsDouble() const;
  bool AsBool() const;
  int64_t IntOr(int64_t otherwise) const { return *this ? AsInt() : otherwise; }
  bool BoolOr(bool otherwise) const { return *this ? AsBool() : otherwise; }

  // An integer, or a sequence of them.
  Extents AsInts() const;
  // Likewise, checked by CheckShape.
  Extents AsShape() const;
  // From 0 to rank - 1; a negative one counts from the end.
  int AsAxis(int rank) const;
  int AxisOr(int otherwise, int rank) const;
  // An axis or several different ones, in the order given. If it is left out, all.
  std::vector<int> AsAxes(int rank) const;
  // A dtype, its name as a string, or `int`, `float` or `complex`.
  Dtype AsDtype() const;
  std::optional<Dtype> MaybeDtype() const {
    return *this ? std::optional(AsDtype()) : std::nullopt;
  }
  // One of `choices`; the first if it is left out.
  std::string_view OneOf(std::initializer_list<std::string_view> choices) const;

  [[noreturn]] void Refuse(ErrorKind kind, const std::string& why) const;

 private:
  [[noreturn]] void Unexpected(const char* wanted) const;
  int CheckAxis(int64_t axis, int rank) const;

  Graph& graph_;
  const Object& object_;
  std::string_view function_;
  std::string_view name_;
  std::shared_ptr<const Object> owned_;  // holds `object_`, for a row of an array
};

// A call's arguments, matched to the function's parameters.
class Arguments {
 public:
  Arguments(Graph& graph, std::string_view function, std::span<const std::string_view> names,
            std::span<const Object> values, unsigned given)
      : graph(graph), function_(function), names_(names), values_(values), given_(given) {}

  // By the parameter's first name. One that starts with * is a tuple of the rest.
  Argument operator[](std::string_view name) const;
  // True if the call has it, even as None.
  bool Has(std::string_view name) const { return (given_ >> IndexOf(name) & 1) != 0; }

  Graph& graph;

 private:
  size_t IndexOf(std::string_view name) const;

  std::string_view function_;
  std::span<const std::string_view> names_;
  std::span<const Object> values_;
  unsigned given_;  // a bit for each parameter
};

// A function of the language.
struct Function {
  // With spaces between them; the first is used in errors. "linalg.solve" is in a module. One that
  // starts with a dot is only a method or, with a second dot, an attribute: ".copy", "..T". Any
  // function without a module is a method too, with the array as its first argument.
  const char* names;
  // With spaces between them, as "x|a axis? keepdims?": | gives other names, ? says that it may be
  // left out, and *name takes the remaining positional ones. The Tracer handles `out=` itself.
  const char* parameters;
  Object (*call)(const Arguments&);
};

}  // namespace gpuferry::server
