#include "server/expr/checker.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "server/expr/builder.h"
#include "server/expr/lexer.h"
#include "server/expr/parser.h"

namespace gpuferry::server {
namespace {

constexpr size_t kMaxNameBytes = 64;

Reduction ReductionOf(const SyntaxNode& node) {
  constexpr std::array<std::string_view, 5> kNames = {"", "sum", "mean", "min", "max"};
  const auto* found = std::ranges::find(kNames, node.text);
  if (node.kind != SyntaxNode::kCall || found == kNames.end()) return Reduction::kNone;
  return static_cast<Reduction>(found - kNames.begin());
}

absl::Status CheckName(const std::string& name) {
  if (IsName(name) && name.size() <= kMaxNameBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(Quote(name), " is no name; use up to ", kMaxNameBytes,
                   " bytes of letters, digits and _, with no digit first"));
}

absl::Status CheckScope(const Scope& scope) {
  if (scope.arrays.size() > kMaxArrays || scope.scalars.size() > kMaxScalars) {
    return absl::InvalidArgumentError(absl::StrCat("an expression takes up to ", kMaxArrays,
                                                   " arrays and ", kMaxScalars, " scalars"));
  }
  for (const auto& [name, value] : scope.scalars) GF_RETURN_IF_ERROR(CheckName(name));
  for (const auto& [name, dtype] : scope.arrays) {
    GF_RETURN_IF_ERROR(CheckName(name));
    if (scope.scalars.contains(name))
      return absl::InvalidArgumentError(name + " is both an array and a scalar");
    GF_RETURN_IF_ERROR(CheckExpressionDtype(name, dtype));
  }
  return absl::OkStatus();
}

absl::StatusOr<Value> Constant(std::string_view name) {
  if (name == "pi") return Value::Of(std::numbers::pi);
  if (name == "e") return Value::Of(std::numbers::e);
  if (name == "inf") return Value::Of(std::numeric_limits<double>::infinity());
  if (name == "nan") return Value::Of(std::numeric_limits<double>::quiet_NaN());
  return absl::InvalidArgumentError("unknown constant " + Quote(name));
}

class Checker {
 public:
  Checker(const Tree& tree, const Scope& scope) : tree_(tree), scope_(scope) {}

  absl::StatusOr<Checked> Run(std::optional<Dtype> cast = {}) && {
    for (const SyntaxNode& node : tree_) {
      const absl::StatusOr<Value> value = Visit(node);
      absl::Status status = value.status();
      if (status.ok() && &node == &tree_.back())
        status = builder_.Finish(*value, ReductionOf(node), cast);
      status.Update(builder_.CheckSize());
      if (!status.ok()) return ErrorAt(node.column, status.message());
      values_.push_back(*value);
    }
    return Checked{std::move(builder_.program), std::move(inputs_), std::move(builder_.scalars)};
  }

 private:
  absl::StatusOr<Value> Visit(const SyntaxNode& node) {
    if (node.kind == SyntaxNode::kNumber) return *node.number;
    if (node.kind == SyntaxNode::kConstant) return Constant(node.text);
    if (node.kind == SyntaxNode::kName) return LookUp(node.text);
    absl::InlinedVector<Value, 3> args;
    for (const size_t child : node.children) args.push_back(values_[child]);
    if (node.kind == SyntaxNode::kBinding)
      return names_.insert_or_assign(node.text, args[0]).first->second;
    if (ReductionOf(node) != Reduction::kNone) return Reduce(node, args);
    // A square is common enough to deserve a kernel with no pow in it.
    if (node.text == "**" && args[0].instruction && args[0].dtype != Dtype::kBool) {
      const SyntaxNode& exponent = tree_[node.children[1]];
      if (exponent.number && exponent.number->integer == Integer(2)) {
        return builder_.Apply("*", std::array{args[0], args[0]});
      }
    }
    return builder_.Apply(node.text, args);
  }

  absl::StatusOr<Value> Reduce(const SyntaxNode& node, std::span<const Value> args) const {
    if (args.size() != 1) {
      return absl::InvalidArgumentError(
          absl::StrCat(node.text, " reduces one argument; minimum and maximum compare two"));
    }
    if (&node != &tree_.back()) {
      return absl::InvalidArgumentError(absl::StrCat(
          node.text, " can only be the last step; compute it first, and pass it as a scalar"));
    }
    if (!args[0].instruction && !scope_.arrays.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("the argument of ", node.text, " uses no array"));
    }
    return args[0];
  }

  absl::StatusOr<Value> LookUp(std::string_view name) {
    if (const auto found = names_.find(name); found != names_.end()) return found->second;
    if (const auto found = scope_.scalars.find(name); found != scope_.scalars.end())
      return found->second;
    if (const auto found = scope_.arrays.find(name); found != scope_.arrays.end()) {
      inputs_.emplace_back(name);
      return names_.emplace(name, builder_.Input(found->second)).first->second;
    }
    if (name == "True" || name == "False") return Value::Of(name == "True");
    // Alone, "e" is more likely an operand that was left out.
    if (absl::StatusOr<Value> constant = Constant(name); constant.ok() && name != "e")
      return constant;
    return absl::InvalidArgumentError("no operand or earlier binding is called " + Quote(name));
  }

  const Tree& tree_;
  const Scope& scope_;
  Builder builder_;
  std::vector<Value> values_;  // of the nodes so far
  std::map<std::string_view, Value> names_;
  std::vector<std::string> inputs_;
};

}  // namespace

absl::StatusOr<Checked> Check(std::string_view source, const Scope& scope,
                              std::optional<Dtype> output) {
  GF_RETURN_IF_ERROR(CheckScope(scope));
  GF_ASSIGN_OR_RETURN(const Tree tree, Parse(source));
  absl::StatusOr<Checked> typed = Checker(tree, scope).Run();
  if (!output || (typed.ok() && typed->program.dtype == *output)) return typed;
  Scope untyped = scope;
  for (auto& [name, value] : untyped.scalars) value = value.Weakened();
  absl::StatusOr<Checked> weak = Checker(tree, untyped).Run();
  if (!weak.ok() || weak->program.dtype != *output) return typed;
  // uint64 with an int64 scalar is float64, which would lose bits on the way back.
  if (!typed.ok() || IsFloat(typed->program.dtype) != IsFloat(*output)) return weak;
  return Checker(tree, scope).Run(output);
}

}  // namespace gpuferry::server
