#pragma once

// The two 16-bit floats, as their bits. Narrowing rounds to nearest, ties to even.
// NVRTC compiles this file too, so on that side it includes nothing.

#ifdef __CUDACC_RTC__
using int8_t = signed char;
using uint8_t = unsigned char;
using int16_t = short;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long long;
using uint64_t = unsigned long long;
#else
#include <cstdint>
#include <cstring>
#endif

// Marks what kernels call too.
#ifdef __CUDACC__
#define GF_DEVICE __device__
#else
#define GF_DEVICE
#endif

namespace gpuferry {

// The low bytes of one type as another.
template <typename To, typename From>
GF_DEVICE To BitsAs(From from) {
  To to{};
  memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

#ifdef __CUDACC__
GF_DEVICE inline float FromHalf(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
GF_DEVICE inline uint16_t ToHalf(float value) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
GF_DEVICE inline uint16_t ToHalf(double value) {
  uint16_t bits;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(value));
  return bits;
}
#else
inline float FromHalf(uint16_t bits) { return BitsAs<_Float16>(bits); }
template <typename T>
uint16_t ToHalf(T value) {
  return BitsAs<uint16_t>(static_cast<_Float16>(value));
}
#endif

GF_DEVICE inline float FromBfloat(uint16_t bits) { return BitsAs<float>(uint32_t{bits} << 16); }
GF_DEVICE inline uint16_t ToBfloat(float value) {
  const auto bits = BitsAs<uint32_t>(value);
  const bool nan = (bits & 0x7fffffff) > 0x7f800000;
  return nan ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace gpuferry
