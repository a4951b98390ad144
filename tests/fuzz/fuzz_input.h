#pragma once

// What the fuzz targets share.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <source_location>
#include <string_view>

namespace gpuferry {

inline void Require(bool holds, std::source_location where = std::source_location::current()) {
  if (holds) return;
  std::fprintf(stderr, "%s:%u: the requirement does not hold\n", where.file_name(), where.line());
  std::abort();
}

// Hands out the fuzzer's bytes from the front.
class FuzzInput {
 public:
  FuzzInput(const uint8_t* data, size_t size) : rest_(reinterpret_cast<const char*>(data), size) {}

  std::string_view rest() const { return rest_; }

  // Fewer at the end.
  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  // Zero at the end.
  size_t Byte() { return rest_.empty() ? 0 : static_cast<uint8_t>(Take(1)[0]); }

 private:
  std::string_view rest_;
};

}  // namespace gpuferry
