#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

#include "server/expr/program.h"

namespace gpuferry::server {

// A Python int. It is exact within 128 bits; of a larger one only the nearest float is known,
// which is all that an array could take of it.
class Integer {
 public:
  using Exact = __int128;

  explicit Integer(Exact value) : exact_(value), near_(static_cast<long double>(value)) {}
  // Takes digits of `base`, perhaps after a "-".
  static std::optional<Integer> Parse(std::string_view text, int base);

  // As Python does, but dividing by zero gives 0. `op` is an operator that gives an int; a unary
  // one ignores `b`, and a power's is not negative.
  static absl::StatusOr<Integer> Apply(Op op, Integer a, Integer b);

  // `dtype` is an integer's.
  static Integer Least(Dtype dtype);
  static Integer Most(Dtype dtype);
  bool Fits(Dtype dtype) const { return !(*this < Least(dtype)) && !(Most(dtype) < *this); }

  bool operator<(const Integer& other) const {
    return exact_ && other.exact_ ? *exact_ < *other.exact_ : near_ < other.near_;
  }
  bool operator==(const Integer&) const = default;

  uint64_t low_bits() const { return static_cast<uint64_t>(exact_.value_or(0)); }
  long double near() const { return near_; }
  std::string ToString() const;

 private:
  Integer(std::optional<Exact> exact, long double near)
      : exact_(exact), near_(exact ? static_cast<long double>(*exact) : near) {}

  std::optional<Exact> exact_;
  long double near_;
};

}  // namespace gpuferry::server
