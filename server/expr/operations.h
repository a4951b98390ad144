#pragma once

// What each operation does to one element. g++, nvcc and NVRTC all compile this file and those that
// it includes, so both backends have one definition. Nothing here is undefined for any input.

#include "server/expr/operations/complex.h"
#include "server/expr/operations/real.h"

namespace gpuferry::server::operations {

// A float saturates on its way to an integer, and NaN becomes 0.
template <Plain To, Plain From>
GF_DEVICE To Convert(From a) {
  if constexpr (Floating<From> && Whole<To>) {
    constexpr To kMost = ~uint64_t{0} >> (64 - 8 * sizeof(To) + Signed<To>);
    constexpr auto kLeast = static_cast<To>(~kMost);
    if (isnan(a)) return 0;
    if (a >= static_cast<From>(kMost)) return kMost;
    if (a <= static_cast<From>(kLeast)) return kLeast;
  }
  return static_cast<To>(a);
}
template <Plain To, Floating T>
GF_DEVICE To Convert(Complex<T> a) {
  if constexpr (Numeric<To>) {
    return Convert<To>(a.real);
  } else {
    return a.real != 0 || a.imag != 0;
  }
}
#define GF_CAST(Name, To)    \
  template <typename T>      \
  GF_DEVICE auto Name(T a) { \
    return Convert<To>(a);   \
  }
GF_CAST(ToBool, bool)
GF_CAST(ToInt8, int8_t)
GF_CAST(ToInt16, int16_t)
GF_CAST(ToInt32, int32_t)
GF_CAST(ToInt64, int64_t)
GF_CAST(ToUint8, uint8_t)
GF_CAST(ToUint16, uint16_t)
GF_CAST(ToUint32, uint32_t)
GF_CAST(ToUint64, uint64_t)
GF_CAST(ToFloat32, float)
GF_CAST(ToFloat64, double)
#undef GF_CAST
template <Floating T>
GF_DEVICE float ToFloat16(T a) {
  return FromHalf(ToHalf(a));
}
template <Bits T>
GF_DEVICE float ToFloat16(T a) {
  return ToFloat16(static_cast<float>(a));
}
template <Floating T>
GF_DEVICE float ToFloat16(Complex<T> a) {
  return ToFloat16(a.real);
}
template <typename T>
GF_DEVICE float ToBfloat16(T a) {
  return FromBfloat(ToBfloat(ToFloat32(a)));
}
template <typename T>
GF_DEVICE Complex<float> ToComplex64(T a) {
  return AsComplex<float>(a);
}
template <typename T>
GF_DEVICE Complex<double> ToComplex128(T a) {
  return AsComplex<double>(a);
}

// How elements lie in memory, where that differs from registers.
struct StoredBool {
  uint8_t byte;
};
struct StoredHalf {
  uint16_t bits;
};
struct StoredBfloat {
  uint16_t bits;
};

template <typename T>
GF_DEVICE T Load(T a) {
  return a;
}
GF_DEVICE inline bool Load(StoredBool a) { return a.byte != 0; }
GF_DEVICE inline float Load(StoredHalf a) { return FromHalf(a.bits); }
GF_DEVICE inline float Load(StoredBfloat a) { return FromBfloat(a.bits); }

template <typename T>
GF_DEVICE void Store(T& to, T a) {
  to = a;
}
GF_DEVICE inline void Store(StoredBool& to, bool a) { to.byte = a ? 1 : 0; }
GF_DEVICE inline void Store(StoredHalf& to, float a) { to.bits = ToHalf(a); }
GF_DEVICE inline void Store(StoredBfloat& to, float a) { to.bits = ToBfloat(a); }

}  // namespace gpuferry::server::operations
