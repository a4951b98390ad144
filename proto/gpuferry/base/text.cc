#include "gpuferry/base/text.h"

#include <charconv>
#include <cmath>
#include <locale>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace gpuferry {
namespace {

constexpr char32_t kNotUtf8 = 0xFFFD;

// Leaves out controls, spaces, line breaks and marks that turn the direction of text.
bool IsVisibleBeyondAscii(char32_t code) {
  const auto within = [&](char32_t first, char32_t last) { return first <= code && code <= last; };
  return code > 0xA0 && code != 0xAD && code != 0x61C && !within(0x2000, 0x200F) &&
         !within(0x2028, 0x202F) && !within(0x205F, 0x206F) && !within(0xD800, 0xDFFF) &&
         code != 0xFEFF && code != kNotUtf8;
}

}  // namespace

Character FirstCharacter(std::string_view text) {
  using Utf8 = std::codecvt<char32_t, char8_t, std::mbstate_t>;
  const auto* begin = reinterpret_cast<const char8_t*>(text.data());
  const char8_t* next = begin;
  char32_t code = 0;
  char32_t* written = &code;
  std::mbstate_t state{};
  std::use_facet<Utf8>(std::locale::classic())
      .in(state, begin, begin + text.size(), next, &code, &code + 1, written);
  if (written == &code) return {kNotUtf8, 1};
  return {code, static_cast<size_t>(next - begin)};
}

bool IsUtf8(std::string_view text) {
  while (!text.empty()) {
    const auto [code, bytes] = FirstCharacter(text);
    if ((code == kNotUtf8 && bytes == 1) || (code >= 0xD800 && code <= 0xDFFF)) return false;
    text.remove_prefix(bytes);
  }
  return true;
}

std::string Quote(std::string_view text, size_t limit) {
  std::string quoted = "\"";
  std::string others;  // since the last visible character beyond ASCII
  for (std::string_view rest = text.substr(0, limit); !rest.empty();) {
    const auto [code, bytes] = FirstCharacter(rest);
    if (IsVisibleBeyondAscii(code)) {
      quoted.append(absl::CHexEscape(std::exchange(others, {}))).append(rest.substr(0, bytes));
    } else {
      others += rest.substr(0, bytes);
    }
    rest.remove_prefix(bytes);
  }
  return absl::StrCat(quoted, absl::CHexEscape(others), text.size() > limit ? "...\"" : "\"");
}

absl::Status Annotate(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(std::string(context), ": ", status.message())};
}

std::string FormatBytes(uint64_t bytes) {
  constexpr const char* kUnits[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  int unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return absl::StrFormat("%.*f %s", value == std::floor(value) ? 0 : 1, value, kUnits[unit]);
}

std::string FormatMs(double ms) {
  const double value = ms < 1 ? ms * 1e3 : ms < 1e3 ? ms : ms / 1e3;
  const char* unit = ms < 1 ? "us" : ms < 1e3 ? "ms" : "s";
  return absl::StrFormat("%.*f %s", value < 10 ? 2 : value < 100 ? 1 : 0, value, unit);
}

absl::StatusOr<uint64_t> ParseBytes(std::string_view text) {
  absl::Status malformed = absl::InvalidArgumentError(
      absl::StrCat(Quote(text), " is not a size; write it like 4096, 64KiB or 1.5GiB"));
  const char* const end = text.data() + text.size();
  double value = 0;
  const auto [rest, error] = std::from_chars(text.begin(), end, value, std::chars_format::fixed);
  if (error != std::errc() || !(value >= 0)) return malformed;

  std::string unit = absl::AsciiStrToLower(std::string(rest, end));
  absl::StripAsciiWhitespace(&unit);
  if (!unit.empty() && unit != "b") {
    const size_t power = std::string_view("kmgt").find(unit[0]);
    const std::string suffix = unit.substr(1);
    if (power == std::string_view::npos || !(suffix.empty() || suffix == "ib" || suffix == "b")) {
      return malformed;
    }
    value *= std::pow(suffix == "b" ? 1000 : 1024, static_cast<double>(power + 1));
  }
  if (value >= 0x1p63) return absl::OutOfRangeError(absl::StrCat(Quote(text), " is too large"));
  return static_cast<uint64_t>(value);
}

absl::StatusOr<absl::Duration> ParseDuration(std::string_view text) {
  absl::Duration duration;
  if (!absl::ParseDuration(std::string(text), &duration) || duration <= absl::ZeroDuration() ||
      duration > absl::Hours(24 * 365 * 100)) {
    return absl::InvalidArgumentError(absl::StrCat(
        Quote(text), " is not a usable duration; write it like 250ms, 30s, 10m or 24h"));
  }
  return duration;
}

}  // namespace gpuferry
