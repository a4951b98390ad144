#pragma once

#include <cstdint>
#include <optional>

#include "server/expr/graph/layout.h"

namespace gpuferry::server {

// OpenBLAS counts in 32 bits.
inline constexpr int64_t kMaxBlasExtent = INT32_MAX;

// How BLAS reads the matrices of (batch, rows, columns) where they lie.
struct MatrixView {
  // Nothing if they have to be copied first.
  static std::optional<MatrixView> Of(const Layout& layout) {
    if (layout.shape[0] > 1 && layout.strides[0] < 0) return std::nullopt;
    for (const int fast : {2, 1}) {
      const int slow = 3 - fast;
      const int64_t leading = layout.shape[slow] == 1 ? layout.shape[fast] : layout.strides[slow];
      if ((layout.shape[fast] == 1 || layout.strides[fast] == 1) && leading >= layout.shape[fast] &&
          leading <= kMaxBlasExtent) {
        return MatrixView{fast == 1, leading};
      }
    }
    return std::nullopt;
  }

  int64_t row_stride() const { return by_columns ? 1 : leading; }
  int64_t column_stride() const { return by_columns ? leading : 1; }

  bool by_columns;
  int64_t leading;
};

}  // namespace gpuferry::server
