#include "server/expr/graph/layout.h"

#include <algorithm>
#include <cstdlib>

#include "gpuferry/array.h"

namespace gpuferry::server {
namespace {

// Drops axes of extent 1, and joins neighbours that continue each other.
Layout Merged(const Layout& layout) {
  Layout merged = {.offset = layout.offset};
  for (int axis = 0; axis < layout.rank(); ++axis) {
    const int64_t extent = layout.shape[axis];
    const int64_t stride = layout.strides[axis];
    if (extent == 1) continue;
    if (merged.rank() > 0 && merged.strides.back() == extent * stride) {
      merged.shape.back() *= extent;
      merged.strides.back() = stride;
    } else {
      merged.shape.push_back(extent);
      merged.strides.push_back(stride);
    }
  }
  return merged;
}

}  // namespace

std::optional<int64_t> CheckedCount(const Extents& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(count, std::max<int64_t>(extent, 1), &count) ||
        count > kMaxElements)
      return std::nullopt;
  }
  return CountOf(shape);
}

int64_t CountOf(const Extents& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

std::string Format(const Extents& shape) { return FormatShape({shape.begin(), shape.end()}); }

Layout Layout::Dense(Extents shape) {
  Extents strides(shape.size());
  uint64_t stride = 1;  // A shape that is too large may get here, and is refused later.
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = static_cast<int64_t>(stride);
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return {std::move(shape), std::move(strides)};
}

bool Layout::IsDense() const {
  int64_t stride = 1;
  for (int axis = rank(); axis-- > 0; stride *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != stride) return size() == 0;
  }
  return true;
}

bool Layout::Repeats() const {
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] == 0) return size() > 0;
  }
  return false;
}

bool Layout::FitsIn(int64_t count) const {
  const std::optional<int64_t> elements = CheckedCount(shape);
  if (!elements || strides.size() != shape.size()) return false;
  if (*elements == 0) return true;
  __int128 least = offset;
  __int128 most = offset;
  for (int axis = 0; axis < rank(); ++axis) {
    (strides[axis] < 0 ? least : most) += static_cast<__int128>(strides[axis]) * (shape[axis] - 1);
  }
  return least >= 0 && most < count;
}

std::optional<Layout> Layout::Broadcast(const Extents& to) const {
  if (to.size() < shape.size()) return std::nullopt;
  Layout result = {to, Extents(to.size(), 0), offset};
  for (size_t axis = 0, added = to.size() - shape.size(); axis < shape.size(); ++axis) {
    if (shape[axis] == to[added + axis]) {
      result.strides[added + axis] = strides[axis];
    } else if (shape[axis] != 1) {
      return std::nullopt;
    }
  }
  return result;
}

std::optional<Layout> Layout::Reshape(const Extents& to) const { return Compose(Dense(to), *this); }

Layout Layout::Permute(std::span<const int> axes) const {
  Layout result = {.offset = offset};
  for (const int axis : axes) {
    result.shape.push_back(shape[axis]);
    result.strides.push_back(strides[axis]);
  }
  return result;
}

Layout Layout::Slice(int axis, int64_t start, int64_t count, int64_t step) const {
  Layout result = *this;
  result.shape[axis] = count;
  if (count > 0) result.offset += start * strides[axis];
  if (count > 1) result.strides[axis] *= step;
  return result;
}

Layout Layout::InsertAxis(int axis) const {
  Layout result = *this;
  result.shape.insert(result.shape.begin() + axis, 1);
  result.strides.insert(result.strides.begin() + axis, 0);
  return result;
}

Layout Layout::RemoveAxis(int axis, int64_t index) const {
  Layout result = Slice(axis, index, 1);
  result.shape.erase(result.shape.begin() + axis);
  result.strides.erase(result.strides.begin() + axis);
  return result;
}

// Each axis of the view has to move along one axis of the array, and never past its end.
std::optional<Layout> Compose(const Layout& outer, const Layout& inner) {
  Layout result = {outer.shape, Extents(outer.shape.size(), 0), inner.offset};
  if (outer.size() == 0) return result;
  const Layout array = Merged(inner);
  const Extents units = Layout::Dense(array.shape).strides;
  Extents least(array.shape.size());
  for (int axis = 0; axis < array.rank(); ++axis) {
    least[axis] = outer.offset / units[axis] % array.shape[axis];
    result.offset += least[axis] * array.strides[axis];
  }
  Extents most = least;
  for (int axis = 0; axis < outer.rank(); ++axis) {
    const int64_t stride = outer.strides[axis];
    if (outer.shape[axis] == 1 || stride == 0) continue;
    const auto unit =
        std::ranges::find_if(units, [&](int64_t one) { return one <= std::abs(stride); });
    if (unit == units.end() || stride % *unit != 0) return std::nullopt;
    const size_t along = unit - units.begin();
    const int64_t step = stride / *unit;
    (step < 0 ? least : most)[along] += step * (outer.shape[axis] - 1);
    if (least[along] < 0 || most[along] >= array.shape[along]) return std::nullopt;
    result.strides[axis] = step * array.strides[along];
  }
  return result;
}

}  // namespace gpuferry::server
