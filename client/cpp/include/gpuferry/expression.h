#pragma once

// What Client::Evaluate, Reduce and Map take and give. docs/expressions.md has the language.

#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

#include "gpuferry/array_ref.h"
#include "gpuferry/number.h"

namespace gpuferry {

// What a name stands for: {"x", vector}, {"w", buffer} or {"k", 2.5}.
struct Argument {
  Argument(std::string its_name, Input array)
      : name(std::move(its_name)), value(std::move(array)) {}
  Argument(std::string its_name, Scalar scalar) : name(std::move(its_name)), value(scalar) {}
  Argument(std::string its_name, std::same_as<std::complex<double>> auto number)
      : name(std::move(its_name)), value(Scalar(number.real())), imaginary(number.imag()) {}
  // Such as the result of Reduce. Like a NumPy scalar it keeps its dtype, while a Scalar adapts.
  Argument(std::string its_name, const Number& number);
  // An integer of any size, in decimal. It adapts as a Scalar does.
  static Argument Integer(std::string its_name, std::string its_digits);

  std::string name;
  std::variant<Scalar, Input> value;
  std::optional<Dtype> dtype;       // of a Number
  std::string digits;               // if not empty, they stand in for the Scalar
  std::optional<double> imaginary;  // The Scalar is then the real part.
};
using Arguments = std::vector<Argument>;

struct ResultType {
  ArraySpec spec;
  bool reduces = false;
};

// True if CheckExpression refused a program that may be right, but cannot be streamed.
bool NeedsWholeArrays(const absl::Status& refusal);

// One of Map's items. Its memory must stay valid until its result is delivered or Map returns.
struct Item {
  // In the caller's memory, with the names and dtypes of the first item's, in the same order.
  Arguments arrays;
  // Where the result goes, in the caller's memory. If absent, Map provides some.
  std::optional<Output> out;
};

struct ItemResult {
  // For a reduction.
  Number number() const { return Number::Read(spec.dtype, bytes.data()); }

  uint64_t index = 0;  // from 0
  ArraySpec spec;
  std::span<const std::byte> bytes;  // if Map provided them, valid only during the callback
};

// Gives the next item, or nothing after the last.
using ItemSource = std::function<absl::StatusOr<std::optional<Item>>()>;
using ItemSink = std::function<absl::Status(const ItemResult&)>;

}  // namespace gpuferry
