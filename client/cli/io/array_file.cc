#include "client/cli/io/array_file.h"

#include <algorithm>
#include <climits>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

#include "client/cli/io/file_format.h"
#include "client/cli/io/npy.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

// Enough to see past the header of a wide table.
std::string_view StartOf(std::span<const std::byte> file) {
  return {reinterpret_cast<const char*>(file.data()), std::min<size_t>(file.size(), 64 * kKiB)};
}

absl::Status WhyNotNpy(std::span<const std::byte> file) {
  const std::string_view start = StartOf(file);
  if (start.empty()) return absl::InvalidArgumentError("it is empty, not a .npy file");
  if (start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06")) {
    return absl::InvalidArgumentError(
        "it is a .npz (zip) archive, not a .npy file; unzip it and name one of its arrays");
  }
  if (std::string_view("\x93NUMPY").starts_with(start)) {
    return absl::InvalidArgumentError("it is truncated inside its .npy header");
  }
  if (std::ranges::all_of(
          start, [](char c) { return absl::ascii_isprint(c) || absl::ascii_isspace(c); })) {
    return absl::InvalidArgumentError("it is text, not a .npy file; write it with numpy.save");
  }
  return absl::InvalidArgumentError(
      "it is not a .npy file; raw data needs --dtype and a name that does not end in .npy. To pipe "
      "one command into another, give the first --format npy");
}

absl::StatusOr<HostArray> FromNpy(Mapping file, const ReadOptions& options) {
  GF_ASSIGN_OR_RETURN(const Npy npy, Npy::Parse(file.bytes()));
  const ArraySpec wanted = {options.ExpectedDtype().value_or(npy.spec.dtype),
                            options.shape.value_or(npy.spec.shape)};
  if (wanted != npy.spec) {
    return absl::InvalidArgumentError(absl::StrCat("it holds ", npy.spec.ToString(), ", not ",
                                                   wanted.ToString(), "; nothing is converted"));
  }
  if (npy.IsPlain()) return HostArray{npy.spec, npy.data, std::move(file)};
  GF_ASSIGN_OR_RETURN(HostArray array, HostArray::Allocate(npy.spec));
  npy.CopyPlain(array.memory.bytes());
  return array;
}

absl::StatusOr<HostArray> FromRaw(Mapping file, Dtype dtype, const std::optional<Shape>& shape) {
  const std::span<const std::byte> bytes = file.bytes();
  ArraySpec spec = {dtype, shape.value_or(Shape{bytes.size() / SizeOf(dtype)})};
  GF_ASSIGN_OR_RETURN(const uint64_t size, spec.SizeBytes());
  if (size != bytes.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("its ", bytes.size(), " bytes are not ",
                     shape ? absl::StrCat("the ", size, " of ", spec.ToString())
                           : absl::StrCat("a whole number of ", NameOf(dtype), " elements")));
  }
  return HostArray{std::move(spec), bytes, std::move(file)};
}

absl::StatusOr<HostArray> Read(const std::string& path, const ReadOptions& options) {
  GF_ASSIGN_OR_RETURN(Mapping file, ReadFile(path));
  if (options.raw && options.dtype) return FromRaw(std::move(file), *options.dtype, options.shape);
  if (Npy::HasMagic(file.bytes())) return FromNpy(std::move(file), options);
  const NamedFormat named = FormatNamedBy(path);
  const std::string remedy =
      "; convert it to .npy with numpy.save, or pass its numbers as a list: \"$(cat FILE)\". "
      "If it is raw data, name it .bin or give --raw";
  if (named == NamedFormat::kOther && !absl::EndsWithIgnoreCase(path, ".npz"))
    return absl::InvalidArgumentError("its name promises a format that is not read" + remedy);
  const std::string_view start = StartOf(file.bytes());
  if (!options.dtype || named == NamedFormat::kNpy || named == NamedFormat::kOther ||
      (named != NamedFormat::kRaw && IsNpz(start)))
    return WhyNotNpy(file.bytes());
  const bool takes_any_byte = options.dtype == Dtype::kInt8 || options.dtype == Dtype::kUint8;
  if (named != NamedFormat::kRaw && !takes_any_byte && IsNumbersAsText(start))
    return absl::InvalidArgumentError("it is text, not raw data" + remedy);
  return FromRaw(std::move(file), *options.dtype, options.shape);
}

}  // namespace

absl::StatusOr<HostArray> HostArray::Allocate(ArraySpec spec) {
  GF_ASSIGN_OR_RETURN(const uint64_t size, spec.SizeBytes());
  GF_ASSIGN_OR_RETURN(Mapping memory, Mapping::Anonymous(size));
  const std::span<const std::byte> bytes = memory.bytes();
  return HostArray{std::move(spec), bytes, std::move(memory)};
}

absl::StatusOr<HostArray> ReadArray(const std::string& path, const ReadOptions& options) {
  absl::StatusOr<HostArray> array = Read(path, options);
  GF_RETURN_IF_ERROR(Annotate(array.status(), Quote(path, PATH_MAX)));
  return array;
}

bool MayBeRaw(const std::string& path) {
  std::error_code error;
  if (path == "-" || std::filesystem::is_fifo(path, error)) return true;
  if (!std::filesystem::is_regular_file(path, error)) return false;
  const absl::StatusOr<Mapping> file = ReadFile(path);
  return file.ok() && !Npy::HasMagic(file->bytes());
}

bool IsNoArrayFile(const std::string& path, const ReadOptions& options) {
  const NamedFormat named = FormatNamedBy(path);
  if (named != NamedFormat::kOther && (named != NamedFormat::kNone || options.dtype)) return false;
  if (std::error_code error; !std::filesystem::is_regular_file(path, error))
    return named == NamedFormat::kOther;
  const absl::StatusOr<Mapping> file = ReadFile(path);
  return file.ok() ? !Npy::HasMagic(file->bytes()) : named == NamedFormat::kOther;
}

absl::StatusOr<ArrayWriter> ArrayWriter::Create(const std::string& path, const std::string& format,
                                                const ArraySpec& spec) {
  GF_ASSIGN_OR_RETURN(const uint64_t size, spec.SizeBytes());
  const NamedFormat named = FormatNamedBy(path);
  if (format.empty() && named == NamedFormat::kOther) {
    return absl::InvalidArgumentError(
        Quote(path, PATH_MAX) +
        ": its name promises a format that is not written; name it .npy, or .bin for raw data, or "
        "choose with --format. For text, redirect what fma or eval prints without -o");
  }
  std::string header;
  if (format.empty() ? named == NamedFormat::kNpy : format == "npy") {
    GF_ASSIGN_OR_RETURN(header, MakeNpyHeader(spec));
  }
  GF_ASSIGN_OR_RETURN(auto file, OutputFile::Create(path, header.size() + size));
  std::ranges::copy(std::as_bytes(std::span(header)), file->bytes().begin());
  Output array(spec, file->bytes().subspan(header.size()));
  return ArrayWriter{std::move(file), std::move(array)};
}

}  // namespace gpuferry::cli
