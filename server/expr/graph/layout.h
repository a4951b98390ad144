#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/container/inlined_vector.h"

namespace gpuferry::server {

using Extents = absl::InlinedVector<int64_t, 4>;

// No array or loop has more elements, which keeps every offset far from overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 42;

// Nothing if an extent is negative, or if those that are not 0 multiply to over kMaxElements.
std::optional<int64_t> CheckedCount(const Extents& shape);
// Requires that CheckedCount succeeds.
int64_t CountOf(const Extents& shape);
// As Python prints it.
std::string Format(const Extents& shape);

// Where an array's elements lie among those of another, which is in C order. It counts in elements.
struct Layout {
  // C order.
  static Layout Dense(Extents shape);

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return CountOf(shape); }
  // In C order without gaps, from `offset` on.
  bool IsDense() const;
  // True if some element is reached more than once along an axis.
  bool Repeats() const;
  // True if every element lies in [0, count). Safe for any numbers.
  bool FitsIn(int64_t count) const;

  // Nothing if NumPy could not broadcast it.
  std::optional<Layout> Broadcast(const Extents& to) const;
  // `to` has as many elements. Nothing if it would take a copy.
  std::optional<Layout> Reshape(const Extents& to) const;
  // Axis i of the result is axes[i].
  Layout Permute(std::span<const int> axes) const;
  // Keeps elements start, start + step, ..., which exist.
  Layout Slice(int axis, int64_t start, int64_t count, int64_t step = 1) const;
  Layout InsertAxis(int axis) const;
  // Keeps one position of the axis.
  Layout RemoveAxis(int axis, int64_t index = 0) const;

  bool operator==(const Layout&) const = default;

  Extents shape;
  Extents strides;
  int64_t offset = 0;
};

// `inner` describes an array, and `outer` a view of that array as if it lay in C order. This gives
// the view's place in what `inner` refers to, or nothing if strides cannot express it.
std::optional<Layout> Compose(const Layout& outer, const Layout& inner);

}  // namespace gpuferry::server
