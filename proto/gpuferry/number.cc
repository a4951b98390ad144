#include "gpuferry/number.h"

#include <cstring>

#include "gpuferry/float16.h"

namespace gpuferry {

absl::Status CheckExpressionDtype(const std::string& name, Dtype dtype) {
  if (IsFloat(dtype) || dtype == Dtype::kInt32 || dtype == Dtype::kInt64 ||
      dtype == Dtype::kUint8 || dtype == Dtype::kBool)
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      name + " is " + NameOf(dtype) +
      ", but expressions take float16, bfloat16, float32, float64, int32, int64, uint8 and bool");
}

Number Number::Rounded(Dtype dtype, double value) {
  switch (dtype) {
    case Dtype::kFloat16:
      return {dtype, ToHalf(value)};
    case Dtype::kBfloat16:
      return {dtype, ToBfloat(static_cast<float>(value))};
    case Dtype::kFloat32:
      return {dtype, BitsAs<uint32_t>(static_cast<float>(value))};
    default:
      return {dtype, BitsAs<uint64_t>(value)};
  }
}

Number Number::Exactly(Dtype dtype, int64_t value) { return {dtype, static_cast<uint64_t>(value)}; }

Number Number::Read(Dtype dtype, const std::byte* element) {
  uint64_t bits = 0;
  std::memcpy(&bits, element, SizeOf(dtype));
  return {dtype, bits};
}

double Number::AsDouble() const {
  switch (dtype_) {
    case Dtype::kFloat16:
      return FromHalf(bits_);
    case Dtype::kBfloat16:
      return FromBfloat(bits_);
    case Dtype::kFloat32:
      return BitsAs<float>(bits_);
    case Dtype::kFloat64:
      return BitsAs<double>(bits_);
    default:
      return static_cast<double>(AsInteger());
  }
}

int64_t Number::AsInteger() const {
  return dtype_ == Dtype::kInt32 ? BitsAs<int32_t>(bits_) : BitsAs<int64_t>(bits_);
}

}  // namespace gpuferry
