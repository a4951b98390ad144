#pragma once

#include <optional>

#include "server/expr/trace/object.h"

namespace gpuferry::server {

Layout Sliced(const Layout& layout, int axis, const Slice& slice);

// x[index]: a view, unless the index has arrays in it.
Array Index(const Array& x, const Object& index);
// x[index] = value. Of several writes to one element, the last wins.
void Assign(const Array& x, const Object& index, const Object& value);

// Throws if the array is read-only.
void CheckWritable(const Array& x);
// Drops leading axes of extent 1 down to `rank`, as an assignment does to its value.
Tensor Trimmed(Tensor value, int rank);
// x[...] = value, with broadcasting and any cast.
void Overwrite(const Array& x, const Tensor& value);
// Likewise for the result of `+=` or `out=`, which may be cast only within its kind.
void WriteResult(const Array& x, const Tensor& result);

// x[index] with a single mask, as all that the mask could select. Making one does not wait.
struct MaskedView {
  Array view;
  Tensor mask;  // of the view's shape
};
std::optional<MaskedView> AsMaskedView(const Array& x, const Object& index);

// As NumPy's functions. An index may be negative; one out of range fails when the result is
// fetched.
Tensor Take(const Tensor& x, const Tensor& indices, int axis);
Tensor TakeAlongAxis(const Tensor& x, const Tensor& indices, int axis);
// The positions in C order of the elements that are not zero. It waits for their number.
Tensor FlatNonzero(const Tensor& x);

}  // namespace gpuferry::server
