#pragma once

#include <array>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "absl/status/statusor.h"

namespace gpuferry {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;
inline constexpr size_t kMaxDimensions = 64;

// The values are those of gpuferry.v1.Dtype.
enum class Dtype {
  kBool = 1,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
};

struct DtypeTraits {
  Dtype dtype;
  const char* name;  // NumPy's
  char kind;         // NumPy's kind character; 0 for bfloat16, which NumPy lacks
  size_t size;
};

std::span<const DtypeTraits> AllDtypes();
const DtypeTraits& Traits(Dtype dtype);
inline size_t SizeOf(Dtype dtype) { return Traits(dtype).size; }
inline const char* NameOf(Dtype dtype) { return Traits(dtype).name; }
inline bool IsFloat(Dtype dtype) { return Traits(dtype).kind == 'f' || dtype == Dtype::kBfloat16; }
absl::StatusOr<Dtype> ParseDtype(std::string_view name);

template <typename T>
constexpr Dtype DtypeOf() {
  if constexpr (std::is_same_v<T, bool>) {
    return Dtype::kBool;
  } else if constexpr (std::is_integral_v<T>) {
    constexpr Dtype kNarrowest = std::is_signed_v<T> ? Dtype::kInt8 : Dtype::kUint8;
    return static_cast<Dtype>(static_cast<int>(kNarrowest) + __builtin_ctz(sizeof(T)));
  } else if constexpr (std::is_same_v<T, float>) {
    return Dtype::kFloat32;
  } else if constexpr (std::is_same_v<T, double>) {
    return Dtype::kFloat64;
  } else if constexpr (std::is_same_v<T, std::complex<float>>) {
    return Dtype::kComplex64;
  } else {
    static_assert(std::is_same_v<T, std::complex<double>>, "this type has no dtype");
    return Dtype::kComplex128;
  }
}

using Shape = std::vector<uint64_t>;

// As Python prints it: "()", "(3,)", "(2, 3)".
std::string FormatShape(const Shape& shape);

struct ArraySpec {
  Dtype dtype = Dtype::kUint8;
  Shape shape;  // empty for a 0-d array

  // Fails if there are too many dimensions or the size does not fit 63 bits.
  absl::StatusOr<uint64_t> SizeBytes() const;
  // Requires that SizeBytes succeeds.
  uint64_t ElementCount() const;
  std::string ToString() const;
  bool operator==(const ArraySpec&) const = default;
};

// True if the two share some bytes but are not the same. Element-wise work can run in place, but
// not on such a pair.
bool OverlapInPart(std::span<const std::byte> a, std::span<const std::byte> b);

// Checks that two named operands have one shape.
absl::Status CheckSameShape(std::string_view first_name, const Shape& first, std::string_view name,
                            const Shape& other);

inline constexpr std::array<const char*, 3> kFmaOperandNames = {"a", "b", "c"};

absl::Status CheckFmaDtype(Dtype dtype);

// Checks that the operand or output called `name` can take part in an FMA whose `a` is `first`.
absl::Status CheckFmaOperand(const ArraySpec& first, const char* name, const ArraySpec& other);

}  // namespace gpuferry
