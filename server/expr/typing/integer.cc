#include "server/expr/typing/integer.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "absl/numeric/int128.h"
#include "absl/strings/str_format.h"

#include "server/expr/graph/program_error.h"

namespace gpuferry::server {
namespace {

using Exact = Integer::Exact;
using Maybe = std::optional<Exact>;  // nothing beyond 128 bits

Maybe Sum(Maybe a, Maybe b) {
  Exact sum = 0;
  return a && b && !__builtin_add_overflow(*a, *b, &sum) ? Maybe(sum) : std::nullopt;
}

Maybe Product(Maybe a, Maybe b) {
  if (a == 0 || b == 0) return 0;
  Exact product = 0;
  return a && b && !__builtin_mul_overflow(*a, *b, &product) ? Maybe(product) : std::nullopt;
}

Maybe Power(Maybe base, Exact exponent) {
  Maybe result = 1;
  for (; exponent > 0; exponent /= 2, base = Product(base, base)) {
    if (exponent % 2 == 1) result = Product(result, base);
  }
  return result;
}

Maybe FloorDivide(Exact a, Exact b) {
  if (b == 0 || b == -1) return Product(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

Exact Remainder(Exact a, Exact b) {
  const Exact rest = b == 0 || b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

}  // namespace

std::optional<Integer> Integer::Parse(std::string_view text, int base) {
  const int sign = text.starts_with('-') ? -1 : 1;
  if (sign < 0) text.remove_prefix(1);
  if (text.empty()) return std::nullopt;
  Maybe exact = 0;
  long double near = 0;
  for (const char& c : text) {
    int digit = 0;
    if (std::from_chars(&c, &c + 1, digit, base).ec != std::errc()) return std::nullopt;
    exact = Sum(Product(exact, base), sign * digit);
    near = near * base + sign * digit;
  }
  // Digit by digit, errors add up. The library rounds once.
  if (!exact && base == 10 && std::from_chars(text.begin(), text.end(), near).ec == std::errc())
    near *= sign;
  return Integer(exact, near);
}

absl::StatusOr<Integer> Integer::Apply(Op op, Integer a, Integer b) {
  if (op == Op::kNegative) return Integer(Product(a.exact_, -1), -a.near_);
  if (op == Op::kMultiply) return Integer(Product(a.exact_, b.exact_), a.near_ * b.near_);
  if (op == Op::kPower && b.exact_)
    return Integer(Power(a.exact_, *b.exact_), std::pow(a.near_, b.near_));
  if (!a.exact_ || !b.exact_) {
    return MakeError(
        ErrorKind::kOverflow,
        "an integer beyond 128 bits can only be multiplied or divided; write it as a float");
  }
  const Exact x = *a.exact_;
  const Exact y = *b.exact_;
  if ((op == Op::kLeftShift || op == Op::kRightShift) && y < 0)
    return MakeError(ErrorKind::kValue, "an integer cannot be shifted by a negative count");
  switch (op) {
    case Op::kAdd:
      return Integer(Sum(x, y), a.near_ + b.near_);
    case Op::kSubtract:
      return Integer(Sum(x, Product(y, -1)), a.near_ - b.near_);
    case Op::kFloorDivide:
      return Integer(FloorDivide(x, y), a.near_ / b.near_);
    case Op::kRemainder:
      return Integer(Remainder(x, y));
    case Op::kLeftShift:
      return Integer(Product(x, Power(2, y)), a.near_ * std::exp2(b.near_));
    case Op::kRightShift:
      return Integer(x >> std::min<Exact>(y, 127));
    case Op::kAnd:
      return Integer(x & y);
    case Op::kOr:
      return Integer(x | y);
    case Op::kXor:
      return Integer(x ^ y);
    case Op::kInvert:
      return Integer(~x);
    default:
      return absl::InternalError("this operation gives no integer");
  }
}

Integer Integer::Least(Dtype dtype) {
  return Integer(Traits(dtype).kind == 'i' ? -(Exact{1} << (8 * SizeOf(dtype) - 1)) : 0);
}

Integer Integer::Most(Dtype dtype) {
  return Integer((Exact{1} << (8 * SizeOf(dtype) - (Traits(dtype).kind == 'i' ? 1 : 0))) - 1);
}

std::string Integer::ToString() const {
  return exact_ ? absl::StrFormat("%d", absl::int128(*exact_)) : absl::StrFormat("%g", near_);
}

}  // namespace gpuferry::server
