#include "client/cli/numbers.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "nlohmann/json.hpp"

#include "gpuferry/status_macros.h"
#include "gpuferry/text.h"

namespace gpuferry::cli {
namespace {

std::vector<std::string> SplitItems(std::string text, const char* separators) {
  absl::StripAsciiWhitespace(&text);
  if ((text.starts_with('[') && text.ends_with(']')) ||
      (text.starts_with('(') && text.ends_with(')'))) {
    text = text.substr(1, text.size() - 2);
    absl::StripAsciiWhitespace(&text);
  }
  if (text.empty()) return {};
  std::vector<std::string> items = absl::StrSplit(text, absl::ByAnyChar(separators));
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  if (items.back().empty()) items.pop_back();  // as in Python's "(3,)"
  return items;
}

// Straight to T: going through double would round twice.
template <typename T>
absl::Status ParseNumber(const std::string& text, std::byte* out) {
  char* end = nullptr;
  errno = 0;
  T value{};
  if constexpr (std::is_same_v<T, float>) {
    value = std::strtof(text.c_str(), &end);
  } else {
    value = std::strtod(text.c_str(), &end);
  }
  if (text.empty() || *end != 0)
    return absl::InvalidArgumentError(Quote(text) + " is not a number");
  if (errno == ERANGE && std::isinf(value)) {
    return absl::OutOfRangeError(
        absl::StrCat(Quote(text), " is too large for ", NameOf(DtypeOf<T>())));
  }
  std::memcpy(out, &value, sizeof(value));
  return absl::OkStatus();
}

absl::Status ParseElement(const std::string& text, Dtype dtype, std::byte* out) {
  if (dtype == Dtype::kFloat32) return ParseNumber<float>(text, out);
  if (dtype == Dtype::kFloat64) return ParseNumber<double>(text, out);
  std::optional<Number> number;
  if (IsFloat(dtype)) {
    double value = 0;
    GF_RETURN_IF_ERROR(ParseNumber<double>(text, reinterpret_cast<std::byte*>(&value)));
    number = Number::Rounded(dtype, value);
    if (std::isinf(number->AsDouble()) != std::isinf(value)) number.reset();
  } else if (dtype == Dtype::kBool && (text == "True" || text == "False")) {
    number = Number::Exactly(dtype, text == "True" ? 1 : 0);
  } else if (int64_t value = 0; SizeOf(dtype) <= 8 && absl::SimpleAtoi(text, &value)) {
    number = Number::Read(dtype, reinterpret_cast<const std::byte*>(&value));
    if (number->AsInteger() != value || (dtype == Dtype::kBool && value > 1)) number.reset();
  }
  if (!number)
    return absl::InvalidArgumentError(absl::StrCat(Quote(text), " is no ", NameOf(dtype)));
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

}  // namespace

std::string FormatNumber(const Number& number) {
  if (number.dtype() == Dtype::kBool) return number.AsInteger() != 0 ? "True" : "False";
  if (!IsFloat(number.dtype())) return absl::StrCat(number.AsInteger());
  const double value = number.AsDouble();
  return number.dtype() == Dtype::kFloat64 ? Format(value) : Format(static_cast<float>(value));
}

nlohmann::ordered_json NumberToJson(const Number& number) {
  if (number.dtype() == Dtype::kBool) return number.AsInteger() != 0;
  if (!IsFloat(number.dtype())) return number.AsInteger();
  // By way of the text, so that a float32 0.1 does not become 0.10000000149011612.
  const double value = std::strtod(FormatNumber(number).c_str(), nullptr);
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
}

std::optional<absl::StatusOr<Scalar>> ParseScalar(const std::string& text) {
  if (text == "True" || text == "False") return Scalar(text == "True");
  if (int64_t integer = 0; absl::SimpleAtoi(text, &integer)) return Scalar(integer);
  double real = 0;
  absl::Status status = ParseNumber<double>(text, reinterpret_cast<std::byte*>(&real));
  if (absl::IsInvalidArgument(status)) return std::nullopt;
  if (!status.ok()) return status;
  if (text.find_first_not_of("+-0123456789") != std::string::npos) return Scalar(real);
  return absl::OutOfRangeError(Quote(text) + " is too large for int64");
}

absl::StatusOr<HostArray> ParseList(const std::string& text, Dtype dtype) {
  if (text.empty()) return absl::InvalidArgumentError("it is empty; write [] for an empty list");
  const std::vector<std::string> items = SplitItems(text, ",");
  GF_ASSIGN_OR_RETURN(HostArray array, HostArray::Allocate({dtype, {items.size()}}));
  for (size_t i = 0; i < items.size(); ++i) {
    GF_RETURN_IF_ERROR(ParseElement(items[i], dtype, &array.memory.bytes()[i * SizeOf(dtype)]));
  }
  return array;
}

absl::StatusOr<Shape> ParseShape(const std::string& text) {
  Shape shape;
  for (const std::string& item : SplitItems(text, ",x")) {
    if (!absl::SimpleAtoi(item, &shape.emplace_back())) {
      return absl::InvalidArgumentError(Quote(text) + " is not a shape; write it like 1080,1920");
    }
  }
  return shape;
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
