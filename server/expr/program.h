#pragma once

// A checked expression, as straight-line code. It holds none of the user's text and no scalar's
// value, so it is all that a kernel depends on.

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "gpuferry/array.h"
#include "gpuferry/base/reduction.h"

namespace gpuferry::server {

inline constexpr size_t kMaxArrays = 16;
inline constexpr size_t kMaxScalars = 128;
inline constexpr size_t kMaxInstructions = 512;

// X(function in operations.h, how it is written, number of arguments, the checker's typing rule)
#define GF_OPERATIONS(X)                 \
  X(Add, "+", 2, kArithmetic)            \
  X(Subtract, "-", 2, kArithmetic)       \
  X(Multiply, "*", 2, kArithmetic)       \
  X(Divide, "/", 2, kDivision)           \
  X(FloorDivide, "//", 2, kArithmetic)   \
  X(Remainder, "%", 2, kArithmetic)      \
  X(Power, "**", 2, kArithmetic)         \
  X(PowerOfScalar, "", 2, kArithmetic)   \
  X(Negative, "-", 1, kArithmetic)       \
  X(Less, "<", 2, kComparison)           \
  X(LessEqual, "<=", 2, kComparison)     \
  X(Greater, ">", 2, kComparison)        \
  X(GreaterEqual, ">=", 2, kComparison)  \
  X(Equal, "==", 2, kComparison)         \
  X(NotEqual, "!=", 2, kComparison)      \
  X(And, "&", 2, kBitwise)               \
  X(Or, "|", 2, kBitwise)                \
  X(Xor, "^", 2, kBitwise)               \
  X(Invert, "~", 1, kBitwise)            \
  X(LeftShift, "<<", 2, kArithmetic)     \
  X(RightShift, ">>", 2, kArithmetic)    \
  X(Abs, "abs", 1, kArithmetic)          \
  X(Sign, "sign", 1, kArithmetic)        \
  X(Minimum, "minimum", 2, kChoice)      \
  X(Maximum, "maximum", 2, kChoice)      \
  X(Where, "where", 3, kChoice)          \
  X(Fma, "fma", 3, kMath)                \
  X(Sqrt, "sqrt", 1, kMath)              \
  X(Cbrt, "cbrt", 1, kMath)              \
  X(Exp, "exp", 1, kMath)                \
  X(Exp2, "exp2", 1, kMath)              \
  X(Expm1, "expm1", 1, kMath)            \
  X(Log, "log", 1, kMath)                \
  X(Log2, "log2", 1, kMath)              \
  X(Log10, "log10", 1, kMath)            \
  X(Log1p, "log1p", 1, kMath)            \
  X(Sin, "sin", 1, kMath)                \
  X(Cos, "cos", 1, kMath)                \
  X(Tan, "tan", 1, kMath)                \
  X(Arcsin, "arcsin", 1, kMath)          \
  X(Arccos, "arccos", 1, kMath)          \
  X(Arctan, "arctan", 1, kMath)          \
  X(Sinh, "sinh", 1, kMath)              \
  X(Cosh, "cosh", 1, kMath)              \
  X(Tanh, "tanh", 1, kMath)              \
  X(Arcsinh, "arcsinh", 1, kMath)        \
  X(Arccosh, "arccosh", 1, kMath)        \
  X(Arctanh, "arctanh", 1, kMath)        \
  X(Erf, "erf", 1, kMath)                \
  X(Erfc, "erfc", 1, kMath)              \
  X(Rint, "rint", 1, kMath)              \
  X(Floor, "floor", 1, kRounding)        \
  X(Ceil, "ceil", 1, kRounding)          \
  X(Trunc, "trunc", 1, kRounding)        \
  X(Arctan2, "arctan2", 2, kMath)        \
  X(Hypot, "hypot", 2, kMath)            \
  X(Copysign, "copysign", 2, kMath)      \
  X(Nextafter, "nextafter", 2, kMath)    \
  X(Logaddexp, "logaddexp", 2, kMath)    \
  X(Fmod, "fmod", 2, kArithmetic)        \
  X(Copy, "", 1, kInternal)              \
  X(Real, "", 1, kInternal)              \
  X(Imag, "", 1, kInternal)              \
  X(Conj, "", 1, kInternal)              \
  X(MakeComplex, "", 2, kInternal)       \
  X(ToBits, "", 1, kInternal)            \
  X(FromBits, "", 1, kInternal)          \
  X(MultiplyHigh, "", 2, kInternal)      \
  X(Philox, "", 2, kInternal)            \
  X(Signbit, "signbit", 1, kPredicate)   \
  X(Isnan, "isnan", 1, kPredicate)       \
  X(Isinf, "isinf", 1, kPredicate)       \
  X(Isfinite, "isfinite", 1, kPredicate) \
  X(ToBool, "bool", 1, kCast)            \
  X(ToInt8, "int8", 1, kCast)            \
  X(ToInt16, "int16", 1, kCast)          \
  X(ToInt32, "int32", 1, kCast)          \
  X(ToInt64, "int64", 1, kCast)          \
  X(ToUint8, "uint8", 1, kCast)          \
  X(ToUint16, "uint16", 1, kCast)        \
  X(ToUint32, "uint32", 1, kCast)        \
  X(ToUint64, "uint64", 1, kCast)        \
  X(ToFloat16, "float16", 1, kCast)      \
  X(ToBfloat16, "bfloat16", 1, kCast)    \
  X(ToFloat32, "float32", 1, kCast)      \
  X(ToFloat64, "float64", 1, kCast)      \
  X(ToComplex64, "complex64", 1, kCast)  \
  X(ToComplex128, "complex128", 1, kCast)

// X(enumerator of Dtype, the type in operations.h as which it lies in memory)
#define GF_DTYPES(X)            \
  X(kBool, StoredBool)          \
  X(kInt8, int8_t)              \
  X(kInt16, int16_t)            \
  X(kInt32, int32_t)            \
  X(kInt64, int64_t)            \
  X(kUint8, uint8_t)            \
  X(kUint16, uint16_t)          \
  X(kUint32, uint32_t)          \
  X(kUint64, uint64_t)          \
  X(kFloat16, StoredHalf)       \
  X(kBfloat16, StoredBfloat)    \
  X(kFloat32, float)            \
  X(kFloat64, double)           \
  X(kComplex64, Complex<float>) \
  X(kComplex128, Complex<double>)

enum class Op : uint8_t {
#define GF_ENUMERATOR(Name, ...) k##Name,
  GF_OPERATIONS(GF_ENUMERATOR)
#undef GF_ENUMERATOR
      kInput,  // loads input number args[0], whose dtype is `type`
  kScalar,     // takes scalar number args[0]
  kIndex,      // Only a Loop has these three.
  kGather,
  kRequire,
};

// How the checker types an operation.
enum Rule {
  kArithmetic,
  kDivision,
  kComparison,
  kBitwise,
  kChoice,
  kMath,
  kRounding,
  kPredicate,
  kCast,
  kInternal,  // The language has no name for it.
};

struct Signature {
  Op op;
  const char* function;
  std::string_view name;
  size_t arity;
  Rule rule;
};

#define GF_SIGNATURE(Name, text, arity, rule) {Op::k##Name, #Name, text, arity, rule},
inline constexpr Signature kSignatures[] = {GF_OPERATIONS(GF_SIGNATURE)};
#undef GF_SIGNATURE

// Not for kInput or kScalar.
inline const Signature& SignatureOf(Op op) { return kSignatures[static_cast<int>(op)]; }

// The type in which a dtype is computed.
inline Dtype RegisterType(Dtype dtype) {
  return dtype == Dtype::kFloat16 || dtype == Dtype::kBfloat16 ? Dtype::kFloat32 : dtype;
}

inline bool IsComplex(Dtype dtype) { return dtype >= Dtype::kComplex64; }

// The dtype of each part of a complex number. Any other dtype is its own.
inline Dtype PartType(Dtype dtype) {
  return !IsComplex(dtype) ? dtype : dtype == Dtype::kComplex64 ? Dtype::kFloat32 : Dtype::kFloat64;
}

// The casts are in the order of Dtype.
inline Op CastTo(Dtype dtype) {
  return static_cast<Op>(static_cast<int>(Op::kToBool) + static_cast<int>(dtype) - 1);
}
inline Dtype TargetOf(Op cast) {
  return static_cast<Dtype>(static_cast<int>(cast) - static_cast<int>(Op::kToBool) + 1);
}

// The register type that an operation gives for arguments of a register type.
inline Dtype ResultType(Op op, Dtype type) {
  const Rule rule = SignatureOf(op).rule;
  if (rule == kComparison || rule == kPredicate) return Dtype::kBool;
  if (rule == kCast) return RegisterType(TargetOf(op));
  if (op == Op::kAbs || op == Op::kReal || op == Op::kImag) return PartType(type);
  const bool single = type == Dtype::kFloat32 || type == Dtype::kUint32;
  if (op == Op::kMakeComplex) return single ? Dtype::kComplex64 : Dtype::kComplex128;
  if (op == Op::kToBits) return single ? Dtype::kUint32 : Dtype::kUint64;
  if (op == Op::kFromBits) return single ? Dtype::kFloat32 : Dtype::kFloat64;
  return type;
}

// Its result is known by its position in the program.
struct Instruction {
  Op op;
  Dtype type;  // the register type of the arguments, apart from the condition of kWhere
  uint8_t arity = 0;
  std::array<uint16_t, 3> args{};
};

struct Program {
  // Equal for equal programs, and for no others.
  std::string Key() const {
    std::string key = {static_cast<char>(dtype), static_cast<char>(reduction)};
    const auto add = [&](uint16_t value) {
      key += {static_cast<char>(value), static_cast<char>(value >> 8)};
    };
    add(result);
    for (const Instruction& one : instructions) {
      key += {static_cast<char>(one.op), static_cast<char>(one.type)};
      for (const uint16_t arg : one.args) add(arg);
    }
    return key;
  }

  // What the result is stored or accumulated as.
  Dtype OutputType() const {
    if (reduction == Reduction::kNone || dtype == Dtype::kUint64) return dtype;
    return IsFloat(dtype) ? Dtype::kFloat64 : Dtype::kInt64;
  }

  std::vector<Dtype> inputs;
  std::vector<Instruction> instructions;
  uint16_t result = 0;
  Dtype dtype = Dtype::kFloat64;  // of the result, after any reduction
  Reduction reduction = Reduction::kNone;
};

}  // namespace gpuferry::server
