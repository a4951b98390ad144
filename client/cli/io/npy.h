#pragma once

// NumPy's .npy format, versions 1 to 3.

#include <cstddef>
#include <span>
#include <string>

#include "absl/status/statusor.h"

#include "gpuferry/array.h"

namespace gpuferry::cli {

// A parsed file. It refers to the file's memory.
struct Npy {
  static bool HasMagic(std::span<const std::byte> file);
  static absl::StatusOr<Npy> Parse(std::span<const std::byte> file);

  // True if `data` is little-endian and in C order as it stands.
  bool IsPlain() const { return !big_endian && !fortran_order; }
  // Writes `data` little-endian and in C order. `out` has the same size.
  void CopyPlain(std::span<std::byte> out) const;

  ArraySpec spec;
  bool big_endian = false;
  bool fortran_order = false;
  std::span<const std::byte> data;
};

// What precedes the plain data in a file.
absl::StatusOr<std::string> MakeNpyHeader(const ArraySpec& spec);

}  // namespace gpuferry::cli
