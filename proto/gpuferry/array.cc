#include "gpuferry/array.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry {
namespace {

static_assert(std::endian::native == std::endian::little, "array bytes are little-endian");

constexpr DtypeTraits kDtypes[] = {
    {Dtype::kBool, "bool", 'b', 1},
    {Dtype::kInt8, "int8", 'i', 1},
    {Dtype::kInt16, "int16", 'i', 2},
    {Dtype::kInt32, "int32", 'i', 4},
    {Dtype::kInt64, "int64", 'i', 8},
    {Dtype::kUint8, "uint8", 'u', 1},
    {Dtype::kUint16, "uint16", 'u', 2},
    {Dtype::kUint32, "uint32", 'u', 4},
    {Dtype::kUint64, "uint64", 'u', 8},
    {Dtype::kFloat16, "float16", 'f', 2},
    {Dtype::kBfloat16, "bfloat16", 0, 2},
    {Dtype::kFloat32, "float32", 'f', 4},
    {Dtype::kFloat64, "float64", 'f', 8},
    {Dtype::kComplex64, "complex64", 'c', 8},
    {Dtype::kComplex128, "complex128", 'c', 16},
};

}  // namespace

std::span<const DtypeTraits> AllDtypes() { return kDtypes; }

const DtypeTraits& Traits(Dtype dtype) { return kDtypes[static_cast<int>(dtype) - 1]; }

absl::StatusOr<Dtype> ParseDtype(std::string_view name) {
  std::vector<std::string> names;
  for (const DtypeTraits& traits : kDtypes) {
    if (name == traits.name) return traits.dtype;
    names.emplace_back(traits.name);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("unknown dtype ", Quote(name), "; use one of ", absl::StrJoin(names, ", ")));
}

std::string FormatShape(const Shape& shape) {
  return absl::StrCat("(", absl::StrJoin(shape, ", "), shape.size() == 1 ? ",)" : ")");
}

absl::StatusOr<uint64_t> ArraySpec::SizeBytes() const {
  if (shape.size() > kMaxDimensions) {
    return absl::InvalidArgumentError(
        absl::StrCat("the shape has ", shape.size(), " dimensions; the limit is ", kMaxDimensions));
  }
  // As in NumPy, an extent of 0 does not excuse an overflow in the others.
  auto bytes = static_cast<int64_t>(SizeOf(dtype));
  for (const uint64_t extent : shape) {
    if (__builtin_mul_overflow(bytes, std::max<uint64_t>(extent, 1), &bytes)) {
      return absl::OutOfRangeError(
          absl::StrCat("the size of ", ToString(), " overflows: it must be under 2^63 bytes"));
    }
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bytes;
}

uint64_t ArraySpec::ElementCount() const {
  return std::accumulate(shape.begin(), shape.end(), uint64_t{1}, std::multiplies());
}

std::string ArraySpec::ToString() const {
  return absl::StrCat(NameOf(dtype), " ", FormatShape(shape));
}

bool OverlapInPart(std::span<const std::byte> a, std::span<const std::byte> b) {
  if (a.empty() || b.empty() || (a.data() == b.data() && a.size() == b.size())) return false;
  return std::less()(a.data(), b.data() + b.size()) && std::less()(b.data(), a.data() + a.size());
}

absl::Status CheckSameShape(std::string_view first_name, const Shape& first, std::string_view name,
                            const Shape& other) {
  if (other == first) return absl::OkStatus();
  const auto plain = [](std::string_view text) {
    const std::string quoted = Quote(text);
    return quoted.substr(1, quoted.size() - 2);
  };
  return absl::InvalidArgumentError(
      absl::StrCat("shapes differ: ", plain(first_name), " is ", FormatShape(first), " but ",
                   plain(name), " is ", FormatShape(other), "; only 0-d operands are broadcast"));
}

absl::Status CheckFmaDtype(Dtype dtype) {
  if (dtype == Dtype::kFloat32 || dtype == Dtype::kFloat64) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("fused multiply-add takes float32 or float64, not ", NameOf(dtype)));
}

absl::Status CheckFmaOperand(const ArraySpec& first, const char* name, const ArraySpec& other) {
  GF_RETURN_IF_ERROR(CheckFmaDtype(first.dtype));
  if (other.dtype != first.dtype) {
    return absl::InvalidArgumentError(absl::StrCat("dtypes differ: a is ", NameOf(first.dtype),
                                                   " but ", name, " is ", NameOf(other.dtype),
                                                   "; convert them to one dtype"));
  }
  return CheckSameShape("a", first.shape, name, other.shape);
}

}  // namespace gpuferry
