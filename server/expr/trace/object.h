#pragma once

// What a name or a part of an expression can stand for.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "server/expr/graph/graph.h"
#include "server/expr/value.h"

namespace gpuferry::server {

// NumPy's ndarray. Views share a cell, and an assignment puts a new node into it. So a tensor that
// was read earlier keeps its value, and the right side of an assignment is always computed first.
struct Array {
  // Shares its elements with nothing.
  static Array Of(const Tensor& tensor) { return Viewing(tensor.graph().Snapshot(tensor)); }
  // Never copies.
  static Array Viewing(Tensor tensor) {
    return {std::make_shared<std::shared_ptr<Node>>(std::move(tensor.node)),
            std::move(tensor.layout)};
  }

  Tensor Read() const { return {part ? Elements() : *cell, layout}; }
  Array View(Layout other) const { return {cell, std::move(other), part, read_only}; }
  Dtype dtype() const { return part ? PartType((*cell)->dtype) : (*cell)->dtype; }

  // All that the layout can point into.
  std::shared_ptr<Node> Elements() const;
  void Replace(std::shared_ptr<Node> elements) const;

  std::shared_ptr<std::shared_ptr<Node>> cell;
  Layout layout;
  std::optional<Op> part = {};  // kReal or kImag, in a view of one half of complex numbers
  bool read_only = false;       // So is any view whose layout repeats elements.
  bool is_scalar = false;  // It is 0-d and stands for a NumPy scalar, which `+=` does not change.
};

struct None {};
struct Ellipsis {};

struct Slice {
  std::optional<int64_t> start, stop, step;
};

// numpy.random.Generator. Copies share the counter.
struct Generator {
  uint64_t key;
  std::shared_ptr<uint64_t> counter;
};

struct Object;

// A tuple or a list. As an index they differ.
struct Sequence {
  std::vector<Object> items;
  bool is_list = false;
  std::vector<std::string> fields;  // the items' names, if it is a named tuple
};

// A Value here is always a constant.
struct Object
    : std::variant<None, Ellipsis, Value, Array, Sequence, Slice, std::string, Dtype, Generator> {
  using variant::variant;
  Object(const Tensor& tensor) : variant(Array::Of(tensor)) {}

  // Null if it is something else.
  template <typename T>
  const T* As() const {
    return std::get_if<T>(this);
  }
};

}  // namespace gpuferry::server
