#pragma once

// What the benchmark programs share: random data, checks and timing.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string>
#include <thread>
#include <vector>

namespace gpuferry::bench {

inline void Require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::_Exit(1);
}

// Calls body(begin, end) for parts of [0, count), on every core.
template <typename Body>
void InParallel(size_t count, Body body) {
  const size_t parts = count < 100'000 ? 1 : std::max(1U, std::thread::hardware_concurrency());
  std::vector<std::jthread> threads(parts);
  for (size_t i = 0; i < parts; ++i) {
    threads[i] = std::jthread(body, count * i / parts, count * (i + 1) / parts);
  }
}

// Values in [-1, 1) that do not compress.
inline void FillRandom(std::span<float> values, uint64_t seed) {
  InParallel(values.size(), [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) {
      uint64_t x = (i + (seed << 40)) * 0x9e3779b97f4a7c15;
      x = (x ^ x >> 31) * 0xd6e8feb86659fd93;
      values[i] = static_cast<float>(static_cast<int32_t>(x >> 32)) * 0x1p-31F;
    }
  });
}

inline std::vector<float> RandomFloats(size_t count, uint64_t seed) {
  std::vector<float> values(count);
  FillRandom(values, seed);
  return values;
}

inline void VerifyFma(std::span<const float> a, std::span<const float> b, std::span<const float> c,
                      std::span<const float> out) {
  InParallel(a.size(), [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i)
      Require(out[i] == std::fma(a[i], b[i], c[i]), "FMA result");
  });
}

inline void VerifyEqual(std::span<const float> a, std::span<const float> b) {
  InParallel(a.size(), [&](size_t begin, size_t end) {
    Require(std::equal(a.data() + begin, a.data() + end, b.data() + begin),
            "the copy equals its source");
  });
}

// The seconds that each of `repeats` runs takes, after some to warm up.
template <typename Body>
std::vector<double> Time(int repeats, Body body) {
  std::vector<double> seconds;
  for (int i = -2 - repeats / 10; i < repeats; ++i) {
    const auto start = std::chrono::steady_clock::now();
    body();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (i >= 0) seconds.push_back(elapsed.count());
  }
  return seconds;
}

// One line for run.py: a name, and then each sample.
inline void Print(const std::string& name, const std::vector<double>& seconds) {
  std::printf("%s", name.c_str());
  for (const double sample : seconds) std::printf(" %.9f", sample);
  std::printf("\n");
}

}  // namespace gpuferry::bench
