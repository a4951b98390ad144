#pragma once

#include <vector>

#include "server/expr/trace/object.h"

namespace gpuferry::server {

// x[index]: a view, unless the index has arrays in it.
Array Index(const Array& x, const Object& index);
// x[index] = value. Of several writes to one element, the last wins.
void Assign(const Array& x, const Object& index, const Object& value);

// As NumPy's functions. An index may be negative; one out of range fails when the result is fetched.
Tensor Take(const Tensor& x, const Tensor& indices, int axis);
Tensor TakeAlongAxis(const Tensor& x, const Tensor& indices, int axis);
// The positions in C order of the elements that are not zero. It waits for their number.
Tensor FlatNonzero(const Tensor& x);

}  // namespace gpuferry::server
