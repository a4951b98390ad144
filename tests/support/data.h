#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>
#include <set>
#include <span>
#include <vector>

#include "gtest/gtest.h"

namespace gpuferry {

// A mix of ordinary values, arbitrary bit patterns, denormals, zeros, infinities and NaNs.
template <typename T>
std::vector<T> RandomValues(size_t count, uint64_t seed) {
  using Limits = std::numeric_limits<T>;
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr std::array<T, 6> kSpecial = {0,
                                         Limits::infinity(),
                                         Limits::quiet_NaN(),
                                         Limits::max(),
                                         Limits::denorm_min(),
                                         Limits::min()};
  std::mt19937_64 random(seed);
  std::vector<T> values(count);
  for (T& value : values) {
    const uint64_t choice = random();
    const auto bits = static_cast<Bits>(random());
    const T denormal = std::bit_cast<T>(static_cast<Bits>(bits >> 12));
    const T ordinary = std::bit_cast<T>(static_cast<Bits>(std::bit_cast<Bits>(T{1}) ^ bits >> 7));
    const std::array<T, 6> kinds = {kSpecial[bits % kSpecial.size()],
                                    std::bit_cast<T>(bits),
                                    denormal,
                                    ordinary,
                                    ordinary,
                                    ordinary};
    value = std::copysign(kinds[choice % kinds.size()], static_cast<T>(choice >> 63) - T{0.5});
  }
  return values;
}

inline std::vector<uint8_t> RandomBytes(size_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<uint8_t> bytes(count);
  for (size_t i = 0; i < count; i += 8) {
    const uint64_t word = random();
    std::memcpy(&bytes[i], &word, std::min<size_t>(8, count - i));
  }
  return bytes;
}

template <typename T>
struct FmaCase {
  FmaCase(size_t count, uint64_t seed)
      : a(RandomValues<T>(count, 3 * seed)),
        b(RandomValues<T>(count, 3 * seed + 1)),
        c(RandomValues<T>(count, 3 * seed + 2)) {}

  // Bit for bit, except that any NaN equals any other.
  testing::AssertionResult IsResult(std::span<const T> out) const {
    if (out.size() != a.size()) return testing::AssertionFailure() << out.size() << " values";
    for (size_t i = 0; i < out.size(); ++i) {
      const T want = std::fma(a[i], b[i], c[i]);
      if (std::isnan(want) ? !std::isnan(out[i])
                           : want != out[i] || std::signbit(want) != std::signbit(out[i])) {
        return testing::AssertionFailure()
               << "element " << i << " of " << out.size() << " is " << out[i] << ", not " << want;
      }
    }
    return testing::AssertionSuccess();
  }

  std::vector<T> a, b, c;
};

// 0, and each boundary with its two neighbours.
inline std::set<size_t> Around(std::initializer_list<size_t> boundaries) {
  std::set<size_t> sizes = {0};
  for (const size_t boundary : boundaries) sizes.insert({boundary - 1, boundary, boundary + 1});
  return sizes;
}

}  // namespace gpuferry
