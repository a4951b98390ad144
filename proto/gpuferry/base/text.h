#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace gpuferry {

struct Character {
  char32_t code;  // U+FFFD for a byte that is not UTF-8
  size_t bytes;
};

// `text` is not empty.
Character FirstCharacter(std::string_view text);
bool IsUtf8(std::string_view text);

// Makes someone else's text safe for a one-line message: quoted, escaped and cut to `limit` bytes.
// Visible characters of any script stay as they are.
std::string Quote(std::string_view text, size_t limit = 80);

// Puts "context: " in front of an error's message.
absl::Status Annotate(const absl::Status& status, std::string_view context);

// "512 B", "1.5 MiB".
std::string FormatBytes(uint64_t bytes);

// "3.21 us", "45.0 ms", "2.50 s".
std::string FormatMs(double ms);

// Reads "4096", "1.5GiB" or "2 GB". KiB to TiB and bare K to T are binary; kB to TB are decimal.
absl::StatusOr<uint64_t> ParseBytes(std::string_view text);

// Reads a positive, finite duration such as "250ms" or "1h30m".
absl::StatusOr<absl::Duration> ParseDuration(std::string_view text);

}  // namespace gpuferry
