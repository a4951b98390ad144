#include "server/expr/typing/elementwise.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

#include "server/expr/typing/python_numbers.h"

namespace gpuferry::server {
namespace {

// The names that NumPy and the array API standard have for operations, besides the signatures'.
constexpr std::pair<Op, const char*> kAliases[] = {
    {Op::kAdd, "add"},
    {Op::kSubtract, "subtract"},
    {Op::kMultiply, "multiply"},
    {Op::kDivide, "divide true_divide"},
    {Op::kFloorDivide, "floor_divide"},
    {Op::kRemainder, "remainder mod"},
    {Op::kPower, "power pow"},
    {Op::kNegative, "negative"},
    {Op::kLess, "less"},
    {Op::kLessEqual, "less_equal"},
    {Op::kGreater, "greater"},
    {Op::kGreaterEqual, "greater_equal"},
    {Op::kEqual, "equal"},
    {Op::kNotEqual, "not_equal"},
    {Op::kAnd, "bitwise_and"},
    {Op::kOr, "bitwise_or"},
    {Op::kXor, "bitwise_xor"},
    {Op::kInvert, "invert bitwise_invert bitwise_not"},
    {Op::kLeftShift, "left_shift bitwise_left_shift"},
    {Op::kRightShift, "right_shift bitwise_right_shift"},
    {Op::kAbs, "absolute"},
    {Op::kTrunc, "fix"},
    {Op::kArcsin, "asin"},
    {Op::kArccos, "acos"},
    {Op::kArctan, "atan"},
    {Op::kArctan2, "atan2"},
    {Op::kArcsinh, "asinh"},
    {Op::kArccosh, "acosh"},
    {Op::kArctanh, "atanh"},
    {Op::kToBool, "bool_"},
};

// As NumPy's, but a bool becomes an int, as Python's does.
constexpr Composite kPlus = {"+", "x", [](Builder& b, const Operands& x) {
                               if (x[0].dtype == Dtype::kBool)
                                 return b.Apply(Op::kMultiply, {x[0], Value::Of(int64_t{1})});
                               return x[0];
                             }};

struct Table {
  Table() {
    for (const char* text : {"x", "x1 x2", "x1 x2 x3"}) parameters.emplace_back(text);
    for (const Signature& signature : kSignatures) {
      if (!signature.name.empty() && signature.op != Op::kNegative)
        named.emplace(signature.name, Plain(signature.op, !absl::ascii_isalpha(signature.name[0])));
    }
    for (const auto& [op, names] : kAliases) Add(names, Plain(op, false));
    for (const Composite& one : Composites())
      Add(one.names, {.parameters = &parameters.emplace_back(one.parameters), .composite = &one});
    minus = Plain(Op::kNegative, true);
    plus = {.parameters = &parameters.front(), .composite = &kPlus, .is_operator = true};
  }

  Elementwise Plain(Op op, bool is_operator) const {
    return {
        .parameters = &parameters[SignatureOf(op).arity - 1], .op = op, .is_operator = is_operator};
  }
  void Add(const char* names, const Elementwise& function) {
    for (const std::string_view name : absl::StrSplit(names, ' '))
      named.insert_or_assign(name, function);
  }

  std::deque<Parameters> parameters;
  absl::flat_hash_map<std::string_view, Elementwise> named;
  Elementwise minus{};
  Elementwise plus{};
};

const Table& TheTable() {
  static const Table* const table = new Table;
  return *table;
}

}  // namespace

Value Elementwise::Apply(Builder& builder, const Operands& args) const {
  const bool as_python = is_operator && std::ranges::all_of(args.values, &Value::weak);
  if (composite != nullptr) {
    const Value result = composite->apply(builder, args);
    return as_python ? result.Weakened() : result;
  }
  if (as_python) {
    const std::optional<Value> exact = ApplyAsPython(op, args.values);
    return exact ? *exact : builder.Apply(op, args.values).Weakened();
  }
  // NumPy squares here, which only for bool gives another dtype than a power does.
  if (is_operator && op == Op::kPower && args[0].instruction && args[0].dtype == Dtype::kBool &&
      args[1].integer == Integer(2))
    return builder.Cast(args[0], Dtype::kInt8);
  return builder.Apply(op, args.values);
}

const Elementwise* FindElementwise(std::string_view name, bool of_numpy) {
  const auto& named = TheTable().named;
  const auto found = named.find(!of_numpy && name == "pow" ? "**" : name);
  return found == named.end() ? nullptr : &found->second;
}

const Elementwise* FindOperator(std::string_view name, size_t arity) {
  if (arity == 1 && name == "-") return &TheTable().minus;
  if (arity == 1 && name == "+") return &TheTable().plus;
  return FindElementwise(name);
}

}  // namespace gpuferry::server
