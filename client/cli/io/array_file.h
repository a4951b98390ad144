#pragma once

// Arrays in .npy and raw files.

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

#include "client/cli/io/files.h"
#include "gpuferry/array_ref.h"

namespace gpuferry::cli {

// An array in this process, little-endian and in C order.
struct HostArray {
  static absl::StatusOr<HostArray> Allocate(ArraySpec spec);

  Input input() const { return {spec, bytes}; }
  // Only for an array from Allocate.
  Output output() const { return {spec, memory.bytes()}; }

  ArraySpec spec;
  std::span<const std::byte> bytes;
  Mapping memory;
};

// What the user said about an input file.
struct ReadOptions {
  // Of an array that has one of its own.
  std::optional<Dtype> ExpectedDtype() const { return own_dtype_may_differ ? std::nullopt : dtype; }

  std::optional<Dtype> dtype;         // needed for a raw file; must agree with a .npy file
  std::optional<Shape> shape;         // likewise, but a raw file is flat without it
  bool raw = false;                   // whatever its name and content suggest
  bool own_dtype_may_differ = false;  // `dtype` is meant for arrays that have none
};

absl::StatusOr<HostArray> ReadArray(const std::string& path, const ReadOptions& options);

// Reads nothing from a pipe.
bool MayBeRaw(const std::string& path);

// True for a file such as README.txt, which is not meant as an array, unlike a damaged one.
bool IsNoArrayFile(const std::string& path, const ReadOptions& options);

// An array on its way into a file.
struct ArrayWriter {
  // `format` is "npy", "raw", or empty to go by the name's extension.
  static absl::StatusOr<ArrayWriter> Create(const std::string& path, const std::string& format,
                                            const ArraySpec& spec);

  std::unique_ptr<OutputFile> file;
  Output array;
};

}  // namespace gpuferry::cli
