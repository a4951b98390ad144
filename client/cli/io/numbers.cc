#include "client/cli/io/numbers.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "absl/numeric/int128.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "nlohmann/json.hpp"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

// Straight to T: going through double would round twice.
template <typename T>
absl::Status ParseNumber(const std::string& text, std::byte* out) {
  errno = 0;
  T value{};
  if constexpr (std::is_same_v<T, float>) {
    value = std::strtof(text.c_str(), nullptr);
  } else {
    value = std::strtod(text.c_str(), nullptr);
  }
  if (errno == ERANGE && std::isinf(value)) {
    return absl::OutOfRangeError(
        absl::StrCat(Quote(text), " is too large for ", NameOf(DtypeOf<T>())));
  }
  std::memcpy(out, &value, sizeof(value));
  return absl::OkStatus();
}

std::optional<Number> ParseInteger(const std::string& text, Dtype dtype) {
  absl::int128 value = 0;
  if (!absl::SimpleAtoi(text, &value)) {  // "2." or "1e3"
    const double real = std::strtod(text.c_str(), nullptr);
    if (real != std::trunc(real) || std::abs(real) >= 0x1p53) return std::nullopt;
    value = static_cast<int64_t>(real);
  }
  const absl::int128 count = absl::int128(1)
                             << (dtype == Dtype::kBool ? 1 : 8 * static_cast<int>(SizeOf(dtype)));
  const absl::int128 lowest = Traits(dtype).kind == 'i' ? -count / 2 : 0;
  if (value < lowest || value >= lowest + count) return std::nullopt;
  return Number::Exactly(dtype, static_cast<int64_t>(absl::Int128Low64(value)));
}

// The text of the real part and of the imaginary one.
std::pair<std::string, std::string> ComplexParts(const std::string& item) {
  if (!IsComplexItem(item)) return {item, "0"};
  char* end = nullptr;
  std::strtod(item.c_str(), &end);
  const size_t at = *end == 'j' ? 0 : end - item.c_str();
  return {at == 0 ? "0" : item.substr(0, at), item.substr(at, item.size() - at - 1)};
}

template <typename T>
absl::Status ParseComplex(const std::string& item, std::byte* out) {
  const auto [real, imaginary] = ComplexParts(item);
  GF_RETURN_IF_ERROR(ParseNumber<T>(real, out));
  return ParseNumber<T>(imaginary, out + sizeof(T));
}

absl::Status ParseElement(std::string text, Dtype dtype, std::byte* out) {
  if (text == "True" || text == "False") text = text == "True" ? "1" : "0";
  const auto misfit = [&] {
    return absl::InvalidArgumentError(absl::StrCat(Quote(text), " is no ", NameOf(dtype)));
  };
  if (dtype == Dtype::kComplex64) return ParseComplex<float>(text, out);
  if (dtype == Dtype::kComplex128) return ParseComplex<double>(text, out);
  if (IsComplexItem(text)) return misfit();
  if (dtype == Dtype::kFloat32) return ParseNumber<float>(text, out);
  if (dtype == Dtype::kFloat64) return ParseNumber<double>(text, out);
  std::optional<Number> number;
  if (IsFloat(dtype)) {
    double value = 0;
    GF_RETURN_IF_ERROR(ParseNumber<double>(text, reinterpret_cast<std::byte*>(&value)));
    number = Number::Rounded(dtype, value);
    if (std::isinf(number->AsDouble()) != std::isinf(value)) number.reset();
  } else {
    number = ParseInteger(text, dtype);
  }
  if (!number) return misfit();
  std::ranges::copy(number->bytes(), out);
  return absl::OkStatus();
}

template <typename T>
std::string Format(T value) {
  if (std::isnan(value)) return "nan";
  // The shortest form of 100000 is 1e+05, which nobody wants to read.
  const bool plain = value == 0 || (std::abs(value) >= 1e-4 && std::abs(value) < 1e16);
  std::array<char, 64> text{};
  const auto format = plain ? std::chars_format::fixed : std::chars_format::scientific;
  return {text.data(), std::to_chars(text.begin(), text.end(), value, format).ptr};
}

Number ElementOf(const HostArray& array, uint64_t index) {
  return Number::Read(array.spec.dtype, &array.bytes[index * SizeOf(array.spec.dtype)]);
}

// Of a complex number: 0 for the real part, 1 for the imaginary one.
Number PartOf(const Number& number, size_t index) {
  const Dtype part = number.dtype() == Dtype::kComplex64 ? Dtype::kFloat32 : Dtype::kFloat64;
  return Number::Read(part, &number.bytes()[index * SizeOf(part)]);
}

std::string FormatReal(const Number& number) {
  if (number.dtype() == Dtype::kBool) return number.AsInteger() != 0 ? "True" : "False";
  if (number.dtype() == Dtype::kUint64)
    return absl::StrCat(static_cast<uint64_t>(number.AsInteger()));
  if (!IsFloat(number.dtype())) return absl::StrCat(number.AsInteger());
  const double value = number.AsDouble();
  return number.dtype() == Dtype::kFloat64 ? Format(value) : Format(static_cast<float>(value));
}

nlohmann::ordered_json RealToJson(const Number& number) {
  if (number.dtype() == Dtype::kBool) return number.AsInteger() != 0;
  if (number.dtype() == Dtype::kUint64) return static_cast<uint64_t>(number.AsInteger());
  if (!IsFloat(number.dtype())) return number.AsInteger();
  // By way of the text, so that a float32 0.1 does not become 0.10000000149011612.
  const double value = std::strtod(FormatReal(number).c_str(), nullptr);
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
}

}  // namespace

std::string FormatNumber(const Number& number) {
  if (Traits(number.dtype()).kind != 'c') return FormatReal(number);
  const std::string real = FormatReal(PartOf(number, 0));
  std::string imaginary = FormatReal(PartOf(number, 1)) + "j";
  if (real == "0") return imaginary;
  return absl::StrCat("(", real, imaginary.starts_with('-') ? "" : "+", imaginary, ")");
}

nlohmann::ordered_json NumberToJson(const Number& number) {
  if (Traits(number.dtype()).kind != 'c') return RealToJson(number);
  return nlohmann::ordered_json::array(
      {RealToJson(PartOf(number, 0)), RealToJson(PartOf(number, 1))});
}

absl::StatusOr<Argument> ToScalar(const std::string& name, const std::string& item) {
  if (item == "True" || item == "False") return Argument(name, Scalar(item == "True"));
  if (int64_t integer = 0; absl::SimpleAtoi(item, &integer)) return Argument(name, Scalar(integer));
  if (IsInteger(item)) return Argument::Integer(name, item);
  std::complex<double> number;
  GF_RETURN_IF_ERROR(ParseComplex<double>(item, reinterpret_cast<std::byte*>(&number)));
  return IsComplexItem(item) ? Argument(name, number) : Argument(name, Scalar(number.real()));
}

absl::StatusOr<HostArray> ToArray(const ListText& list, Dtype dtype) {
  GF_ASSIGN_OR_RETURN(HostArray array, HostArray::Allocate({dtype, list.shape}));
  for (size_t i = 0; i < list.items.size(); ++i) {
    GF_RETURN_IF_ERROR(
        ParseElement(list.items[i], dtype, &array.memory.bytes()[i * SizeOf(dtype)]));
  }
  return array;
}

absl::Status CheckIntegersFit(const ListText& list, Dtype dtype) {
  if (list.may_round || !IsFloat(dtype)) return absl::OkStatus();
  for (const std::string& item : list.items) {
    const size_t start = item.find_first_not_of("-0");
    if (!IsInteger(item) || start == std::string::npos) continue;
    const double held = Number::Rounded(dtype, std::strtod(&item[start], nullptr)).AsDouble();
    if (absl::StrFormat("%.0f", held) == item.substr(start)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(item), " would be rounded in ", NameOf(dtype), "; choose with --dtype"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Shape> ParseShape(const std::string& text) {
  Shape shape;
  if (absl::StripAsciiWhitespace(text).empty()) return shape;
  const auto list =
      ListText::Parse(absl::StrReplaceAll(text, {{"x", ","}, {"X", ","}, {"\u00d7", ","}}));
  const auto add = [&](const std::string& item) {
    return absl::SimpleAtoi(item, &shape.emplace_back());
  };
  if (list.ok() && list->shape.size() <= 1 && std::ranges::all_of(list->items, add)) return shape;
  return absl::InvalidArgumentError(Quote(text) + " is not a shape; write it like 1080,1920");
}

void PrintValues(const HostArray& array, std::ostream& out) {
  const uint64_t row = array.spec.shape.empty() ? 1 : array.spec.shape.back();
  for (uint64_t i = 0, count = array.spec.ElementCount(); i < count; ++i) {
    out << FormatNumber(ElementOf(array, i)) << ((i + 1) % row == 0 ? "\n" : ", ");
  }
}

nlohmann::ordered_json ValuesToJson(const HostArray& array) {
  auto values = nlohmann::ordered_json::array();
  for (uint64_t i = 0, count = array.spec.ElementCount(); i < count; ++i) {
    values.push_back(NumberToJson(ElementOf(array, i)));
  }
  return values;
}

}  // namespace gpuferry::cli
