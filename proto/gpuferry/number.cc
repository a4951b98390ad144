#include "gpuferry/number.h"

#include <cstring>

#include "gpuferry/base/float16.h"

namespace gpuferry {

absl::Status CheckExpressionDtype(const std::string& name, Dtype dtype) {
  if (Traits(dtype).kind != 'c') return absl::OkStatus();
  return absl::InvalidArgumentError(name + " is " + NameOf(dtype) +
                                    ", but expressions take floats, integers and bool");
}

Number Number::Rounded(Dtype dtype, double value) {
  if (dtype == Dtype::kFloat16) return {dtype, ToHalf(value)};
  if (dtype == Dtype::kBfloat16) return {dtype, ToBfloat(static_cast<float>(value))};
  if (dtype == Dtype::kFloat32) return {dtype, BitsAs<uint32_t>(static_cast<float>(value))};
  return {dtype, BitsAs<uint64_t>(value)};
}

Number Number::Exactly(Dtype dtype, int64_t value) { return {dtype, static_cast<uint64_t>(value)}; }

Number Number::Read(Dtype dtype, const std::byte* element) {
  Number number(dtype, 0);
  std::memcpy(number.bits_.data(), element, SizeOf(dtype));
  return number;
}

double Number::AsDouble() const {
  if (dtype_ == Dtype::kFloat16) return FromHalf(bits_[0]);
  if (dtype_ == Dtype::kBfloat16) return FromBfloat(bits_[0]);
  if (dtype_ == Dtype::kFloat32 || dtype_ == Dtype::kComplex64) return BitsAs<float>(bits_[0]);
  if (dtype_ == Dtype::kFloat64 || dtype_ == Dtype::kComplex128) return BitsAs<double>(bits_[0]);
  return dtype_ == Dtype::kUint64 ? static_cast<double>(bits_[0])
                                  : static_cast<double>(AsInteger());
}

std::complex<double> Number::AsComplex() const {
  if (dtype_ == Dtype::kComplex64) return {AsDouble(), BitsAs<float>(bits_[0] >> 32)};
  return {AsDouble(), BitsAs<double>(bits_[1])};
}

int64_t Number::AsInteger() const {
  const size_t spare = 64 - 8 * SizeOf(dtype_);
  const uint64_t top = bits_[0] << spare;
  if (dtype_ == Dtype::kBool) return top != 0 ? 1 : 0;
  return Traits(dtype_).kind == 'i' ? static_cast<int64_t>(top) >> spare
                                    : static_cast<int64_t>(top >> spare);
}

}  // namespace gpuferry
