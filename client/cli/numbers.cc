#include "client/cli/numbers.h"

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

template <typename T>
std::string Format(const std::byte* element) {
  T value{};
  std::memcpy(&value, element, sizeof(value));
  if (std::isnan(value)) return "nan";
  // The shortest form of 100000 is 1e+05, which nobody wants to read.
  const bool plain = value == 0 || (std::abs(value) >= 1e-4 && std::abs(value) < 1e16);
  std::array<char, 64> text{};
  const auto format = plain ? std::chars_format::fixed : std::chars_format::scientific;
  return {text.data(), std::to_chars(text.begin(), text.end(), value, format).ptr};
}

std::string FormatElement(const HostArray& array, uint64_t index) {
  const std::byte* element = &array.bytes[index * SizeOf(array.spec.dtype)];
  return array.spec.dtype == Dtype::kFloat32 ? Format<float>(element) : Format<double>(element);
}

}  // namespace

absl::StatusOr<HostArray> ParseList(const std::string& text, Dtype dtype) {
  if (text.empty()) return absl::InvalidArgumentError("it is empty; write [] for an empty list");
  const std::vector<std::string> items = SplitItems(text, ",");
  GF_ASSIGN_OR_RETURN(HostArray array, HostArray::Allocate({dtype, {items.size()}}));
  for (size_t i = 0; i < items.size(); ++i) {
    std::byte* out = &array.memory.bytes()[i * SizeOf(dtype)];
    GF_RETURN_IF_ERROR(dtype == Dtype::kFloat32 ? ParseNumber<float>(items[i], out)
                                                : ParseNumber<double>(items[i], out));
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
    out << FormatElement(array, i) << ((i + 1) % row == 0 ? "\n" : ", ");
  }
}

nlohmann::ordered_json ValuesToJson(const HostArray& array) {
  auto values = nlohmann::ordered_json::array();
  for (uint64_t i = 0, count = array.spec.ElementCount(); i < count; ++i) {
    // By way of the text, so that a float32 0.1 does not become 0.10000000149011612.
    const double value = std::strtod(FormatElement(array, i).c_str(), nullptr);
    if (std::isfinite(value)) {
      values.push_back(value);
    } else {
      values.push_back(std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
    }
  }
  return values;
}

}  // namespace gpuferry::cli
