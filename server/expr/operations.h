#pragma once

// What each operation of an expression does to one element. The interpreter includes this file and
// NVRTC compiles it, so both backends have one definition. Nothing here is undefined for any input.

#include "gpuferry/base/float16.h"
#ifndef __CUDACC_RTC__
#include <math.h>  // has the float overloads in the global namespace, as CUDA does
#endif

namespace gpuferry::server::operations {

// The types that values have in registers are these and bool. 16-bit floats are held as float.
template <typename T>
concept Real = static_cast<T>(0.5) > T{0} && static_cast<T>(0.5) < T{1};
template <typename T>
concept Whole = !Real<T> && static_cast<T>(2) != T{1};
template <typename T>
concept Numeric = Real<T> || Whole<T>;
template <typename T>
concept Bits = !Real<T>;
template <typename T>
concept Signed = static_cast<T>(-1) < T{0};

template <Whole T>
bool IsNegative(T a) {
  return Signed<T> && static_cast<int64_t>(a) < 0;
}
template <Whole T>
bool IsMinusOne(T a) {
  return Signed<T> && a == static_cast<T>(-1);
}

// Integers are computed in this type, where overflow wraps.
template <Numeric T>
auto Wrapping(T a) {
  if constexpr (Real<T>) {
    return a;
  } else {
    return static_cast<uint64_t>(a);
  }
}

template <Numeric T>
T Add(T a, T b) {
  return static_cast<T>(Wrapping(a) + Wrapping(b));
}
template <Numeric T>
T Subtract(T a, T b) {
  return static_cast<T>(Wrapping(a) - Wrapping(b));
}
template <Numeric T>
T Multiply(T a, T b) {
  return static_cast<T>(Wrapping(a) * Wrapping(b));
}
template <Numeric T>
T Negative(T a) {
  return static_cast<T>(-Wrapping(a));
}
template <Real T>
T Divide(T a, T b) {
  return a / b;
}

// These two round down, as Python's do.
template <Whole T>
T Remainder(T a, T b) {
  if (b == 0 || IsMinusOne(b)) return 0;
  const auto rest = static_cast<T>(a % b);
  return rest != 0 && IsNegative(rest) != IsNegative(b) ? static_cast<T>(rest + b) : rest;
}
template <Whole T>
T FloorDivide(T a, T b) {
  if (b == 0) return 0;
  if (IsMinusOne(b)) return Negative(a);
  return static_cast<T>(a / b - (a % b != 0 && IsNegative(a) != IsNegative(b) ? 1 : 0));
}
template <Real T>
T Remainder(T a, T b) {
  const T rest = fmod(a, b);
  if (rest == 0) return copysign(T{0}, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}
template <Real T>
T FloorDivide(T a, T b) {
  if (b == 0) return a / b;
  const T rest = fmod(a, b);
  const T near = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0) ? T{1} : T{0});
  if (near == 0) return copysign(T{0}, a / b);
  const T below = floor(near);
  return near - below > T{0.5} ? below + 1 : below;
}

template <Real T>
T Power(T a, T b) {
  return pow(a, b);
}
// As NumPy does with a scalar exponent: these three are exact, and far cheaper than pow.
template <Real T>
T PowerOfScalar(T a, T b) {
  return b == 2 ? a * a : b == T{0.5} ? sqrt(a) : b == -1 ? 1 / a : pow(a, b);
}
// A negative exponent gives the whole part of the exact result, and 0 for a base of 0.
template <Whole T>
T Power(T a, T b) {
  if (IsNegative(b) && a != 1 && !IsMinusOne(a)) return 0;
  T result = 1;
  for (auto rest = static_cast<uint64_t>(b); rest != 0; rest >>= 1, a = Multiply(a, a)) {
    if ((rest & 1) != 0) result = Multiply(result, a);
  }
  return result;
}

template <Real T>
T Abs(T a) {
  return fabs(a);
}
template <Whole T>
T Abs(T a) {
  return IsNegative(a) ? Negative(a) : a;
}
template <Numeric T>
T Sign(T a) {
  return a > 0 ? T{1} : a == 0 ? T{0} : a <= 0 ? static_cast<T>(-1) : a;
}

template <Real T>
bool Isnan(T a) {
  return isnan(a);
}
template <Bits T>
bool Isnan(T) {
  return false;
}
template <Real T>
bool Isinf(T a) {
  return isinf(a);
}
template <Real T>
bool Isfinite(T a) {
  return isfinite(a);
}
template <typename T>
T Minimum(T a, T b) {
  return a < b || Isnan(a) ? a : b;
}
template <typename T>
T Maximum(T a, T b) {
  return a > b || Isnan(a) ? a : b;
}

template <typename T>
bool Less(T a, T b) {
  return a < b;
}
template <typename T>
bool LessEqual(T a, T b) {
  return a <= b;
}
template <typename T>
bool Greater(T a, T b) {
  return a > b;
}
template <typename T>
bool GreaterEqual(T a, T b) {
  return a >= b;
}
template <typename T>
bool Equal(T a, T b) {
  return a == b;
}
template <typename T>
bool NotEqual(T a, T b) {
  return a != b;
}

template <Bits T>
T And(T a, T b) {
  return static_cast<T>(a & b);
}
template <Bits T>
T Or(T a, T b) {
  return static_cast<T>(a | b);
}
template <Bits T>
T Xor(T a, T b) {
  return static_cast<T>(a ^ b);
}
template <Bits T>
T Invert(T a) {
  return Xor(a, static_cast<T>(-1));
}
// A count that is negative, or too large, shifts every bit out.
template <Whole T>
T LeftShift(T a, T b) {
  return Wrapping(b) < 8 * sizeof(T) ? static_cast<T>(Wrapping(a) << b) : T{0};
}
template <Whole T>
T RightShift(T a, T b) {
  return static_cast<T>(Wrapping(b) < 8 * sizeof(T) ? a >> b : IsNegative(a) ? -1 : 0);
}

template <typename T>
T Where(bool condition, T a, T b) {
  return condition ? a : b;
}

#define GF_MATH(Name, function)       \
  template <Real T, typename... More> \
  T Name(T a, More... more) {         \
    return function(a, more...);      \
  }
GF_MATH(Sqrt, sqrt)
GF_MATH(Cbrt, cbrt)
GF_MATH(Exp, exp)
GF_MATH(Exp2, exp2)
GF_MATH(Expm1, expm1)
GF_MATH(Log, log)
GF_MATH(Log2, log2)
GF_MATH(Log10, log10)
GF_MATH(Log1p, log1p)
GF_MATH(Sin, sin)
GF_MATH(Cos, cos)
GF_MATH(Tan, tan)
GF_MATH(Arcsin, asin)
GF_MATH(Arccos, acos)
GF_MATH(Arctan, atan)
GF_MATH(Sinh, sinh)
GF_MATH(Cosh, cosh)
GF_MATH(Tanh, tanh)
GF_MATH(Arcsinh, asinh)
GF_MATH(Arccosh, acosh)
GF_MATH(Arctanh, atanh)
GF_MATH(Erf, erf)
GF_MATH(Erfc, erfc)
GF_MATH(Rint, rint)
GF_MATH(Floor, floor)
GF_MATH(Ceil, ceil)
GF_MATH(Trunc, trunc)
GF_MATH(Arctan2, atan2)
GF_MATH(Hypot, hypot)
GF_MATH(Copysign, copysign)
GF_MATH(Fma, fma)
#undef GF_MATH

// A float saturates on its way to an integer, and NaN becomes 0.
template <typename To, typename From>
To Convert(From a) {
  if constexpr (Real<From> && Whole<To>) {
    constexpr To kMost = ~uint64_t{0} >> (64 - 8 * sizeof(To) + Signed<To>);
    constexpr auto kLeast = static_cast<To>(~kMost);
    if (isnan(a)) return 0;
    if (a >= static_cast<From>(kMost)) return kMost;
    if (a <= static_cast<From>(kLeast)) return kLeast;
  }
  return static_cast<To>(a);
}
#define GF_CAST(Name, To)  \
  template <typename T>    \
  auto Name(T a) {         \
    return Convert<To>(a); \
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
template <Real T>
float ToFloat16(T a) {
  return FromHalf(ToHalf(a));
}
template <Bits T>
float ToFloat16(T a) {
  return ToFloat16(static_cast<float>(a));
}
template <typename T>
float ToBfloat16(T a) {
  return FromBfloat(ToBfloat(static_cast<float>(a)));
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
T Load(T a) {
  return a;
}
inline bool Load(StoredBool a) { return a.byte != 0; }
inline float Load(StoredHalf a) { return FromHalf(a.bits); }
inline float Load(StoredBfloat a) { return FromBfloat(a.bits); }

template <typename T>
void Store(T& to, T a) {
  to = a;
}
inline void Store(StoredBool& to, bool a) { to.byte = a ? 1 : 0; }
inline void Store(StoredHalf& to, float a) { to.bits = ToHalf(a); }
inline void Store(StoredBfloat& to, float a) { to.bits = ToBfloat(a); }

}  // namespace gpuferry::server::operations
