#pragma once

#include <optional>
#include <vector>

#include "server/expr/functions/indexing.h"
#include "server/expr/trace/object.h"

namespace gpuferry::server {

// The elements of an array that an index selects, by NumPy's rules.
class Selection {
 public:
  // A mask's elements are counted, with a wait, only once the shape is needed.
  Selection(Array array, const Object& index);
  // Those at `positions` in C order, which are int64 and in range.
  static Selection Flat(const Array& array, const Tensor& positions);

  Array Read();
  // `value` has the array's dtype.
  void Write(const Tensor& value);
  // Adds `value` once for each time that an element is selected.
  void Accumulate(const Tensor& value);

  std::optional<MaskedView> AsMaskedView() const;
  // The index has an integer for each axis, and nothing else.
  bool IsElement() const { return rest_.rank() == 0 && picks_.empty() && !has_ellipsis_; }

 private:
  // An array within the index. It chooses among the elements of `axes`, which it counts in C order.
  struct Pick {
    Tensor positions;  // int64 and in range, or a mask of the shape of `axes`
    Layout axes;
  };

  void Add(const Object& item, int& axis);
  Graph& graph() const { return *(*array_.cell)->graph; }
  // Turns the masks into positions, and gives the shape of the result.
  Extents Resolve();
  // Stretches what has the picks' shape over that of the result.
  Tensor Spread(const Tensor& picked, const Extents& shape) const;
  Tensor Offsets(const Extents& shape) const;
  // For each point of the picks' shape, whether no later one chooses the same.
  Tensor LastChoices() const;

  Array array_;
  Layout rest_;  // the axes that no pick takes
  std::vector<Pick> picks_;
  Extents picked_;  // the picks' common shape
  int place_ = 0;   // where among the other axes that goes
  bool has_ellipsis_ = false;
};

// Counts negative indices from the end. One that is out of range fails when the result is fetched.
Tensor CheckedIndices(const Tensor& indices, int64_t extent, int axis);

}  // namespace gpuferry::server
