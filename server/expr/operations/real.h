#pragma once

// The operations on bool, integers and floats.

#include "gpuferry/base/float16.h"
#ifndef __CUDACC_RTC__
#include <math.h>  // has the float overloads in the global namespace, as CUDA does
#endif

namespace gpuferry::server::operations {

template <typename T>
struct alignas(2 * sizeof(T)) Complex {
  T real;
  T imag;
};

template <typename T>
inline constexpr bool kIsComplex = false;
template <typename T>
inline constexpr bool kIsComplex<Complex<T>> = true;

// Values in registers are of these types, bool or Complex. 16-bit floats are held as float.
template <typename T>
concept Plain = !kIsComplex<T>;
template <typename T>
concept Floating = Plain<T> && static_cast<T>(0.5) > T{0} && static_cast<T>(0.5) < T{1};
template <typename T>
concept Whole = Plain<T> && !Floating<T> && static_cast<T>(2) != T{1};
template <typename T>
concept Numeric = Floating<T> || Whole<T>;
template <typename T>
concept Bits = Plain<T> && !Floating<T>;
template <typename T>
concept Signed = static_cast<T>(-1) < T{0};
template <typename T>
concept Word = Whole<T> && !Signed<T> && sizeof(T) >= 4;
template <typename T>
concept LongWord = Word<T> && sizeof(T) == 8;

inline constexpr double kLn2 = 0.693147180559945309417;

template <Whole T>
GF_DEVICE bool IsNegative(T a) {
  return Signed<T> && static_cast<int64_t>(a) < 0;
}
template <Whole T>
GF_DEVICE bool IsMinusOne(T a) {
  return Signed<T> && a == static_cast<T>(-1);
}

// Integers are computed in this type, where overflow wraps.
template <Numeric T>
GF_DEVICE auto Wrapping(T a) {
  if constexpr (Floating<T>) {
    return a;
  } else {
    return static_cast<uint64_t>(a);
  }
}

template <Numeric T>
GF_DEVICE T Add(T a, T b) {
  return static_cast<T>(Wrapping(a) + Wrapping(b));
}
template <Numeric T>
GF_DEVICE T Subtract(T a, T b) {
  return static_cast<T>(Wrapping(a) - Wrapping(b));
}
template <Numeric T>
GF_DEVICE T Multiply(T a, T b) {
  return static_cast<T>(Wrapping(a) * Wrapping(b));
}
template <Numeric T>
GF_DEVICE T Negative(T a) {
  return static_cast<T>(-Wrapping(a));
}
template <Floating T>
GF_DEVICE T Divide(T a, T b) {
  return a / b;
}

// These two round down, as Python's do.
template <Whole T>
GF_DEVICE T Remainder(T a, T b) {
  if (b == 0 || IsMinusOne(b)) return 0;
  const auto rest = static_cast<T>(a % b);
  return rest != 0 && IsNegative(rest) != IsNegative(b) ? static_cast<T>(rest + b) : rest;
}
template <Whole T>
GF_DEVICE T FloorDivide(T a, T b) {
  if (b == 0) return 0;
  if (IsMinusOne(b)) return Negative(a);
  return static_cast<T>(a / b - (a % b != 0 && IsNegative(a) != IsNegative(b) ? 1 : 0));
}
template <Floating T>
GF_DEVICE T Remainder(T a, T b) {
  const T rest = fmod(a, b);
  if (rest == 0) return copysign(T{0}, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}
template <Floating T>
GF_DEVICE T FloorDivide(T a, T b) {
  if (b == 0) return a / b;
  const T rest = fmod(a, b);
  const T near = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0) ? T{1} : T{0});
  if (near == 0) return copysign(T{0}, a / b);
  const T below = floor(near);
  return near - below > T{0.5} ? below + 1 : below;
}

template <Floating T>
GF_DEVICE T Power(T a, T b) {
  return pow(a, b);
}
// As NumPy does with a scalar exponent: these three are exact, and far cheaper than pow.
template <Floating T>
GF_DEVICE T PowerOfScalar(T a, T b) {
  return b == 2 ? a * a : b == T{0.5} ? sqrt(a) : b == -1 ? 1 / a : pow(a, b);
}
// A negative exponent gives the whole part of the exact result, and 0 for a base of 0.
template <Whole T>
GF_DEVICE T Power(T a, T b) {
  if (IsNegative(b) && a != 1 && !IsMinusOne(a)) return 0;
  T result = 1;
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number
  for (auto rest = static_cast<uint64_t>(b); rest != 0; rest >>= 1, a = Multiply(a, a)) {
    if ((rest & 1) != 0) result = Multiply(result, a);
  }
  return result;
}

template <Floating T>
GF_DEVICE T Abs(T a) {
  return fabs(a);
}
template <Whole T>
GF_DEVICE T Abs(T a) {
  return IsNegative(a) ? Negative(a) : a;
}
template <Numeric T>
GF_DEVICE T Sign(T a) {
  return a > 0 ? T{1} : a == 0 ? T{0} : a <= 0 ? static_cast<T>(-1) : a;
}

template <Floating T>
GF_DEVICE bool Isnan(T a) {
  return isnan(a);
}
template <Bits T>
GF_DEVICE bool Isnan(T) {
  return false;
}
template <Floating T>
GF_DEVICE bool Isinf(T a) {
  return isinf(a);
}
template <Floating T>
GF_DEVICE bool Isfinite(T a) {
  return isfinite(a);
}
template <Plain T>
GF_DEVICE T Minimum(T a, T b) {
  return a < b || Isnan(a) ? a : b;
}
template <Plain T>
GF_DEVICE T Maximum(T a, T b) {
  return a > b || Isnan(a) ? a : b;
}

template <Plain T>
GF_DEVICE bool Less(T a, T b) {
  return a < b;
}
template <Plain T>
GF_DEVICE bool LessEqual(T a, T b) {
  return a <= b;
}
template <Plain T>
GF_DEVICE bool Greater(T a, T b) {
  return a > b;
}
template <Plain T>
GF_DEVICE bool GreaterEqual(T a, T b) {
  return a >= b;
}
template <Plain T>
GF_DEVICE bool Equal(T a, T b) {
  return a == b;
}
template <Plain T>
GF_DEVICE bool NotEqual(T a, T b) {
  return a != b;
}

template <Bits T>
GF_DEVICE T And(T a, T b) {
  return static_cast<T>(a & b);
}
template <Bits T>
GF_DEVICE T Or(T a, T b) {
  return static_cast<T>(a | b);
}
template <Bits T>
GF_DEVICE T Xor(T a, T b) {
  return static_cast<T>(a ^ b);
}
template <Bits T>
GF_DEVICE T Invert(T a) {
  return Xor(a, static_cast<T>(-1));
}
// A count that is negative, or too large, shifts every bit out.
template <Whole T>
GF_DEVICE T LeftShift(T a, T b) {
  return Wrapping(b) < 8 * sizeof(T) ? static_cast<T>(Wrapping(a) << b) : T{0};
}
template <Whole T>
GF_DEVICE T RightShift(T a, T b) {
  return static_cast<T>(Wrapping(b) < 8 * sizeof(T) ? a >> b : IsNegative(a) ? -1 : 0);
}

template <typename T>
GF_DEVICE T Where(bool condition, T a, T b) {
  return condition ? a : b;
}

#define GF_MATH(Name, function)           \
  template <Floating T, typename... More> \
  GF_DEVICE T Name(T a, More... more) {   \
    return function(a, more...);          \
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
GF_MATH(Nextafter, nextafter)
GF_MATH(Fmod, fmod)
GF_MATH(Fma, fma)
#undef GF_MATH

template <Whole T>
GF_DEVICE T Fmod(T a, T b) {
  return b == 0 || IsMinusOne(b) ? T{0} : static_cast<T>(a % b);
}
template <Floating T>
GF_DEVICE bool Signbit(T a) {
  return signbit(a);
}
template <Floating T>
GF_DEVICE T Logaddexp(T a, T b) {
  if (a == b) return a + static_cast<T>(kLn2);  // also for two like infinities
  return (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

template <typename T>
GF_DEVICE T Copy(T a) {
  return a;
}
template <Floating T>
GF_DEVICE auto ToBits(T a) {
  if constexpr (sizeof(T) == 4) {
    return BitsAs<uint32_t>(a);
  } else {
    return BitsAs<uint64_t>(a);
  }
}
template <Word T>
GF_DEVICE auto FromBits(T a) {
  if constexpr (sizeof(T) == 4) {
    return BitsAs<float>(a);
  } else {
    return BitsAs<double>(a);
  }
}

// The upper half of the whole product.
template <LongWord T>
GF_DEVICE T MultiplyHigh(T a, T b) {
#ifdef __CUDACC__
  return __umul64hi(a, b);
#else
  return static_cast<T>(static_cast<unsigned __int128>(a) * b >> 64);
#endif
}

// The first two words of Philox4x32-10, whose counter has zeros as its upper two.
template <LongWord T>
GF_DEVICE T Philox(T key, T counter) {
  auto key0 = static_cast<uint32_t>(key);
  auto key1 = static_cast<uint32_t>(key >> 32);
  auto word0 = static_cast<uint32_t>(counter);
  auto word1 = static_cast<uint32_t>(counter >> 32);
  uint32_t word2 = 0;
  uint32_t word3 = 0;
  for (int pass = 0; pass < 10; ++pass, key0 += 0x9E3779B9U, key1 += 0xBB67AE85U) {
    const T first = T{0xD2511F53U} * word0;
    const T second = T{0xCD9E8D57U} * word2;
    word0 = static_cast<uint32_t>(second >> 32) ^ word1 ^ key0;
    word1 = static_cast<uint32_t>(second);
    word2 = static_cast<uint32_t>(first >> 32) ^ word3 ^ key1;
    word3 = static_cast<uint32_t>(first);
  }
  return T{word1} << 32 | word0;
}

}  // namespace gpuferry::server::operations
