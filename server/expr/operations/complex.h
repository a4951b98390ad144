#pragma once

// The operations on complex numbers. Arithmetic and order are NumPy's. The other functions have the
// branch cuts and special values of C99's Annex G, and are computed in double precision.

#include "server/expr/operations/real.h"

// A kernel calls these rather than holding a copy for each use.
#ifdef __CUDACC__
#define GF_LARGE inline __device__ __noinline__
#else
#define GF_LARGE inline
#endif

namespace gpuferry::server::operations {

template <Floating Part, typename T>
GF_DEVICE Complex<Part> AsComplex(T a) {
  if constexpr (Plain<T>) {
    return {static_cast<Part>(a), 0};
  } else {
    return {static_cast<Part>(a.real), static_cast<Part>(a.imag)};
  }
}
template <Floating T>
GF_DEVICE Complex<T> MakeComplex(T real, T imag) {
  return {real, imag};
}

#define GF_UNARY(Result, Name, ...)     \
  template <Floating T>                 \
  GF_DEVICE Result Name(Complex<T> a) { \
    return __VA_ARGS__;                 \
  }
#define GF_BINARY(Result, Name, ...)                  \
  template <Floating T>                               \
  GF_DEVICE Result Name(Complex<T> a, Complex<T> b) { \
    return __VA_ARGS__;                               \
  }
// clang-format off
GF_UNARY(T, Real, a.real)
GF_UNARY(T, Imag, a.imag)
GF_UNARY(T, Abs, hypot(a.real, a.imag))
GF_UNARY(Complex<T>, Conj, {a.real, -a.imag})
GF_UNARY(Complex<T>, Negative, {-a.real, -a.imag})
GF_UNARY(Complex<T>, Rint, {rint(a.real), rint(a.imag)})
GF_UNARY(bool, Isnan, isnan(a.real) || isnan(a.imag))
GF_UNARY(bool, Isinf, isinf(a.real) || isinf(a.imag))
GF_UNARY(bool, Isfinite, isfinite(a.real) && isfinite(a.imag))
GF_BINARY(Complex<T>, Add, {a.real + b.real, a.imag + b.imag})
GF_BINARY(Complex<T>, Subtract, {a.real - b.real, a.imag - b.imag})
GF_BINARY(Complex<T>, Multiply,
          {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real})
GF_BINARY(bool, Equal, a.real == b.real && a.imag == b.imag)
GF_BINARY(bool, NotEqual, !Equal(a, b))
// The real parts decide, and then the imaginary ones.
GF_BINARY(bool, Less,
          a.real == b.real ? a.imag < b.imag : a.real < b.real && !Isnan(a) && !Isnan(b))
GF_BINARY(bool, LessEqual, Less(a, b) || Equal(a, b))
GF_BINARY(bool, Greater, Less(b, a))
GF_BINARY(bool, GreaterEqual, LessEqual(b, a))
GF_BINARY(Complex<T>, Minimum, Isnan(a) || LessEqual(a, b) ? a : b)
GF_BINARY(Complex<T>, Maximum, Isnan(a) || LessEqual(b, a) ? a : b)
// clang-format on

// Smith's method, which overflows only if the quotient does.
template <Floating T>
GF_DEVICE Complex<T> Divide(Complex<T> a, Complex<T> b) {
  if (b.real == 0 && b.imag == 0) return {a.real / fabs(b.real), a.imag / fabs(b.imag)};
  if (fabs(b.real) >= fabs(b.imag)) {
    const T ratio = b.imag / b.real;
    const T scale = 1 / (b.real + b.imag * ratio);
    return {(a.real + a.imag * ratio) * scale, (a.imag - a.real * ratio) * scale};
  }
  const T ratio = b.real / b.imag;
  const T scale = 1 / (b.imag + b.real * ratio);
  return {(a.real * ratio + a.imag) * scale, (a.imag * ratio - a.real) * scale};
}

template <Floating T>
GF_DEVICE Complex<T> Sign(Complex<T> a) {
  const T size = Abs(a);
  if (size == 0) return {0, 0};
  if (isinf(a.real) && !isinf(a.imag)) return {Sign(a.real), 0};
  if (isinf(a.imag) && !isinf(a.real)) return {0, Sign(a.imag)};
  return {a.real / size, a.imag / size};
}

namespace wide {

using Wide = Complex<double>;

inline constexpr double kHalfPi = 1.57079632679489661923;
inline constexpr double kHuge = 1e150;      // A square past this may overflow.
inline constexpr double kLargestExp = 709;  // Likewise an exponential.

GF_DEVICE inline double Nan() { return BitsAs<double>(uint64_t{0x7ff8} << 48); }
GF_DEVICE inline Wide Swap(Wide z) { return {z.imag, z.real}; }
GF_DEVICE inline Wide Scale(Wide z, double factor) { return {z.real * factor, z.imag * factor}; }
GF_DEVICE inline bool IsHuge(Wide z) { return fabs(z.real) > kHuge || fabs(z.imag) > kHuge; }
GF_DEVICE inline bool IsTiny(Wide z) {
  return fabs(z.real) < 1 / kHuge && fabs(z.imag) < 1 / kHuge;
}

GF_LARGE Wide Sqrt(Wide z) {
  if (isinf(z.imag)) return {fabs(z.imag), z.imag};
  if (isinf(z.real)) {
    const double zero = fabs(z.imag - z.imag);  // NOLINT(misc-redundant-expression): or NaN
    if (z.real < 0) return {zero, copysign(z.real, z.imag)};
    return {z.real, copysign(zero, z.imag)};
  }
  if (z.real == 0 && z.imag == 0) return {0, z.imag};
  const double scale = IsHuge(z) ? 0.5 : IsTiny(z) ? 0x1p54 : 1;
  const Wide scaled = Scale(z, scale * scale);
  const double larger = sqrt((fabs(scaled.real) + Abs(scaled)) / 2) / scale;
  const double smaller = fabs(z.imag) / (2 * larger);
  if (z.real < 0) return {smaller, copysign(larger, z.imag)};
  return {larger, copysign(smaller, z.imag)};
}

// factor * exp(x) * (cos y + i sin y), where exp(x) alone may overflow.
GF_LARGE Wide Polar(double factor, double x, double y) {
  const Wide direction = {factor * cos(y), factor * sin(y)};
  if (x <= kLargestExp) return Scale(direction, exp(x));
  const double root = exp(x / 2);
  return Scale(Scale(direction, root), root);
}

GF_LARGE Wide Exp(Wide z) {
  if (z.imag == 0) return {exp(z.real), z.imag};
  if (isinf(z.real) && !isfinite(z.imag)) return z.real < 0 ? Wide{0, 0} : Wide{z.real, Nan()};
  return Polar(1, z.real, z.imag);
}

GF_LARGE Wide Expm1(Wide z) {
  const Wide power = Exp(z);
  if (!Isfinite(z) || z.real > kLargestExp) return {power.real - 1, power.imag};
  const double half = sin(z.imag / 2);
  return {z.real == 0 && z.imag == 0 ? 0 : expm1(z.real) * cos(z.imag) - 2 * half * half,
          power.imag};
}

GF_LARGE Wide Log(Wide z) {
  const double angle = atan2(z.imag, z.real);
  const double larger = Maximum(fabs(z.real), fabs(z.imag));
  const double smaller = Minimum(fabs(z.real), fabs(z.imag));
  if (larger > 0.5 && larger < 2)
    return {log1p((larger - 1) * (larger + 1) + smaller * smaller) / 2, angle};
  if (IsHuge(z)) return {log(Abs(Scale(z, 0.5))) + kLn2, angle};
  if (IsTiny(z)) return {log(Abs(Scale(z, 0x1p54))) - 54 * kLn2, angle};
  return {log(Abs(z)), angle};
}

GF_LARGE Wide Log1p(Wide z) {
  Wide result = Log({z.real + 1, z.imag});
  if (fabs(z.real) < 0.5 && fabs(z.imag) < 0.5)
    result.real = log1p(z.real * (2 + z.real) + z.imag * z.imag) / 2;
  return result;
}

GF_LARGE Wide Cosh(Wide z) {
  const double sign = copysign(1.0, z.real);
  if (z.imag == 0) return {cosh(z.real), sign * z.imag};
  if (!isfinite(z.imag)) return {isinf(z.real) ? fabs(z.real) : Nan(), z.real == 0 ? 0 : Nan()};
  if (fabs(z.real) > kLargestExp) return Polar(0.5, fabs(z.real), sign * z.imag);
  return {cosh(z.real) * cos(z.imag), sinh(z.real) * sin(z.imag)};
}

GF_LARGE Wide Sinh(Wide z) {
  const double sign = copysign(1.0, z.real);
  if (z.imag == 0) return {sinh(z.real), z.imag};
  if (!isfinite(z.imag)) return {isinf(z.real) || z.real == 0 ? z.real : Nan(), Nan()};
  if (fabs(z.real) > kLargestExp) return Polar(sign / 2, fabs(z.real), sign * z.imag);
  return {sinh(z.real) * cos(z.imag), cosh(z.real) * sin(z.imag)};
}

// This and the inverse functions follow Kahan, "Branch Cuts for Complex Elementary Functions".
GF_LARGE Wide Tanh(Wide z) {
  if (isinf(z.real)) return {copysign(1.0, z.real), copysign(0.0, z.imag)};
  if (z.imag == 0) return {tanh(z.real), z.imag};
  if (!isfinite(z.imag)) return {z.real == 0 ? z.real : Nan(), Nan()};
  const double tangent = tan(z.imag);
  const double secant2 = 1 + tangent * tangent;
  if (fabs(z.real) > 22)
    return {copysign(1.0, z.real), 4 * tangent / secant2 * exp(-2 * fabs(z.real))};
  const double s = sinh(z.real);
  const double divisor = 1 + secant2 * s * s;
  return {secant2 * sqrt(1 + s * s) * s / divisor, tangent / divisor};
}

GF_LARGE Wide Arcsin(Wide z) {
  if (IsHuge(z)) return {atan2(z.real, fabs(z.imag)), copysign(Log(z).real + kLn2, z.imag)};
  if (z.real == 0) return {z.real, asinh(z.imag)};
  const Wide minus = Sqrt({1 - z.real, -z.imag});
  const Wide plus = Sqrt({1 + z.real, z.imag});
  return {atan2(z.real, Multiply(minus, plus).real), asinh(Multiply(Conj(minus), plus).imag)};
}

GF_LARGE Wide Arccos(Wide z) {
  const double imag = -Arcsin(z).imag;
  if (IsHuge(z)) return {atan2(fabs(z.imag), z.real), imag};
  if (z.real == 0) return {kHalfPi, imag};
  return {2 * atan2(Sqrt({1 - z.real, -z.imag}).real, Sqrt({1 + z.real, z.imag}).real), imag};
}

GF_LARGE Wide Arctanh(Wide z) {
  if (Isinf(z)) return {copysign(0.0, z.real), isnan(z.imag) ? z.imag : copysign(kHalfPi, z.imag)};
  if (z.real == 0) return {z.real, atan(z.imag)};
  if (IsHuge(z) && !Isnan(z)) {
    const double half = Abs(Scale(z, 0.5));
    return {z.real / 4 / half / half, copysign(kHalfPi, z.imag)};
  }
  const double x = fabs(z.real);
  const double y = z.imag;
  const double real = IsTiny({1 - x, y}) ? (kLn2 - log(fabs(y))) / 2
                                         : log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4;
  return {copysign(real, z.real), atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2};
}

GF_DEVICE inline Wide Arccosh(Wide z) {
  const Wide angle = Arccos(z);
  return {fabs(angle.imag), copysign(angle.real, z.imag)};
}
GF_DEVICE inline Wide Exp2(Wide z) { return Exp(Scale(z, kLn2)); }
GF_DEVICE inline Wide Log2(Wide z) { return Scale(Log(z), 1.44269504088896340736); }
GF_DEVICE inline Wide Log10(Wide z) { return Scale(Log(z), 0.434294481903251827651); }
GF_DEVICE inline Wide Sin(Wide z) { return Swap(Sinh(Swap(z))); }
GF_DEVICE inline Wide Cos(Wide z) { return Cosh({-z.imag, z.real}); }
GF_DEVICE inline Wide Tan(Wide z) { return Swap(Tanh(Swap(z))); }
GF_DEVICE inline Wide Arcsinh(Wide z) { return Swap(Arcsin(Swap(z))); }
GF_DEVICE inline Wide Arctan(Wide z) { return Swap(Arctanh(Swap(z))); }

// As NumPy does, it multiplies out a small whole exponent.
GF_LARGE Wide Power(Wide a, Wide b) {
  if (b.real == 0 && b.imag == 0) return {1, 0};
  if (a.real == 0 && a.imag == 0) return b.real > 0 ? Wide{0, 0} : Wide{Nan(), Nan()};
  const bool small = b.imag == 0 && fabs(b.real) < 100 && b.real == rint(b.real);
  if (!small) return Exp(Multiply(b, Log(a)));
  auto rest = static_cast<int>(fabs(b.real));
  for (; rest % 2 == 0; rest /= 2) a = Multiply(a, a);
  Wide result = a;
  for (rest /= 2; rest != 0; rest /= 2) {
    a = Multiply(a, a);
    if (rest % 2 != 0) result = Multiply(result, a);
  }
  return b.real < 0 ? Divide(Wide{1, 0}, result) : result;
}

}  // namespace wide

#define GF_WIDE(Name) GF_UNARY(Complex<T>, Name, AsComplex<T>(wide::Name(AsComplex<double>(a))))
GF_WIDE(Sqrt)
GF_WIDE(Exp)
GF_WIDE(Exp2)
GF_WIDE(Expm1)
GF_WIDE(Log)
GF_WIDE(Log2)
GF_WIDE(Log10)
GF_WIDE(Log1p)
GF_WIDE(Sin)
GF_WIDE(Cos)
GF_WIDE(Tan)
GF_WIDE(Arcsin)
GF_WIDE(Arccos)
GF_WIDE(Arctan)
GF_WIDE(Sinh)
GF_WIDE(Cosh)
GF_WIDE(Tanh)
GF_WIDE(Arcsinh)
GF_WIDE(Arccosh)
GF_WIDE(Arctanh)
GF_BINARY(Complex<T>, Power, AsComplex<T>(wide::Power(AsComplex<double>(a), AsComplex<double>(b))))
#undef GF_WIDE
#undef GF_BINARY
#undef GF_UNARY
#undef GF_LARGE

template <Floating T>
GF_DEVICE Complex<T> PowerOfScalar(Complex<T> a, Complex<T> b) {
  if (b.imag == 0 && b.real == 2) return Multiply(a, a);
  return b.imag == 0 && b.real == T{0.5} ? Sqrt(a) : Power(a, b);
}

}  // namespace gpuferry::server::operations
