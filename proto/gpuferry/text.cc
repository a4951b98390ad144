#include "gpuferry/text.h"

#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace gpuferry {

std::string Quote(std::string_view text, size_t limit) {
  return absl::StrCat("\"", absl::CHexEscape(std::string(text.substr(0, limit))),
                      text.size() > limit ? "...\"" : "\"");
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
