#include "server/expr/checker.h"

#include <algorithm>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "server/expr/graph/program_error.h"
#include "server/expr/syntax/parser.h"
#include "server/expr/syntax/simple_text.h"
#include "server/expr/trace/names.h"
#include "server/expr/trace/registry.h"
#include "server/expr/typing/elementwise.h"
#include "server/expr/typing/promotion.h"

namespace gpuferry::server {
namespace {

constexpr char kWholeArrays[] = "gpuferry-needs-whole-arrays";

absl::Status Unstreamable(std::string_view what) {
  absl::Status status = MakeError(
      ErrorKind::kValue, absl::StrCat(what, "; this needs whole arrays and cannot be streamed"));
  status.SetPayload(kWholeArrays, absl::Cord());
  return status;
}

[[noreturn]] void CannotStream(std::string_view what) { throw ProgramError(Unstreamable(what)); }

absl::Status CheckScope(const Scope& scope) {
  for (const auto& [name, value] : scope.scalars) GF_RETURN_IF_ERROR(CheckName(name));
  for (const auto& [name, dtype] : scope.arrays) {
    GF_RETURN_IF_ERROR(CheckName(name));
    if (scope.scalars.contains(name))
      return absl::InvalidArgumentError(name + " is both an array and a scalar");
  }
  if (scope.arrays.size() > kMaxArrays || scope.scalars.size() > kMaxScalars)
    return Unstreamable(
        absl::StrCat("there are more than ", kMaxArrays, " arrays or ", kMaxScalars, " scalars"));
  for (const auto& [name, dtype] : scope.arrays) {
    if (IsComplex(dtype)) return Unstreamable(absl::StrCat(name, " is ", NameOf(dtype)));
  }
  return absl::OkStatus();
}

// Puts "column N: " in front, which counts characters from the start of the text.
absl::Status Locate(const absl::Status& error, std::string_view source, size_t statement,
                    const Place& place) {
  const auto column = 1 + std::ranges::count_if(source.substr(0, place.start - source.data()),
                                                [](char byte) { return (byte & 0xC0) != 0x80; });
  absl::Status located(error.code(), absl::StrCat("column ", column, ": ", error.message()));
  error.ForEachPayload(
      [&](std::string_view name, const absl::Cord& payload) { located.SetPayload(name, payload); });
  return At({statement + 1, place.line, place.column}, std::move(located));
}

class ProgramBuilder final : public Builder {
 public:
  Value Input(std::string_view name, Dtype dtype) {
    checked.inputs.emplace_back(name);
    program_.inputs.push_back(dtype);
    return {dtype,
            Add({Op::kInput, dtype, 0, {static_cast<uint16_t>(program_.inputs.size() - 1)}})};
  }

  // The result is cast to `dtype`, if that is given.
  void Finish(const Value& result, Reduction reduction, std::optional<Dtype> dtype) {
    if (IsComplex(result.dtype)) CannotStream("the result is complex");
    program_.reduction = reduction;
    program_.dtype = dtype.value_or(ReducedType(reduction, result.dtype));
    program_.result = InstructionOf(Cast(Cast(result, result.dtype), program_.OutputType()));
  }

  Checked checked;

 private:
  uint32_t Record(Op op, Dtype result, std::span<const Value> args) override {
    if (IsComplex(result) || IsComplex(args.back().dtype)) CannotStream("a value is complex");
    Instruction instruction = {op, RegisterType(args.back().dtype),
                               static_cast<uint8_t>(args.size())};
    for (size_t i = 0; i < args.size(); ++i) instruction.args[i] = InstructionOf(args[i]);
    return Add(instruction);
  }

  uint16_t InstructionOf(const Value& value) {
    if (value.instruction) return *value.instruction;
    checked.scalars.push_back(value.bits[0]);
    return Add({Op::kScalar,
                RegisterType(value.dtype),
                0,
                {static_cast<uint16_t>(checked.scalars.size() - 1)}});
  }

  uint16_t Add(const Instruction& instruction) {
    if (program_.instructions.size() == kMaxInstructions || checked.scalars.size() > kMaxScalars) {
      CannotStream(absl::StrCat("the expression takes more than ", kMaxInstructions,
                                " steps or uses scalars more than ", kMaxScalars, " times"));
    }
    program_.instructions.push_back(instruction);
    return program_.instructions.size() - 1;
  }

  Program& program_ = checked.program;
};

class Checker {
 public:
  Checker(std::string_view source, std::span<const Statement> statements, const Scope& scope)
      : source_(source), statements_(statements), scope_(scope) {}

  absl::StatusOr<Checked> Run(std::optional<Dtype> cast = {}) && {
    for (const Statement& statement : statements_) {
      try {
        Visit(statement, cast);
      } catch (const ProgramError& error) {
        return Locate(error.status, source_, &statement - statements_.data(), place_);
      }
    }
    return std::move(builder_.checked);
  }

 private:
  using Item = std::optional<Value>;  // nothing for None

  void Visit(const Statement& statement, std::optional<Dtype> cast) {
    place_ = statement.place;
    const auto is_name = [&](uint32_t target) {
      return statement.nodes[target].kind == SyntaxNode::kName;
    };
    if (statement.kind > Statement::kAssignment || !std::ranges::all_of(statement.targets, is_name))
      CannotStream("this statement does more than bind a name");
    std::vector<Item> stack;
    for (const SyntaxNode& node :
         std::span(statement.nodes).subspan(statement.nodes.back().first)) {
      place_ = node.place;
      const Item result = Visit(statement, node, std::span(stack).last(node.children));
      stack.resize(stack.size() - node.children);
      stack.push_back(result);
    }
    const Value& value = Number(stack.back());
    for (const uint32_t target : statement.targets)
      names_.insert_or_assign(statement.nodes[target].text, value);
    if (statement.is_last) builder_.Finish(value, reduction_, cast);
  }

  Item Visit(const Statement& statement, const SyntaxNode& node, std::span<const Item> args) {
    switch (node.kind) {
      case SyntaxNode::kNumber:
        return statement.numbers[node.item];
      case SyntaxNode::kName:
        return LookUp(node);
      case SyntaxNode::kOperator:
        if (node.text == "@") break;
        if (IsSquare(statement, node, args))
          return builder_.Apply(Op::kMultiply, {*args[0], *args[0]});
        return Apply(*FindOperator(node.text, args.size()), node.text, args, {});
      case SyntaxNode::kCall:
      case SyntaxNode::kMethod:
        return Call(statement, node, args);
      default:
        break;
    }
    CannotStream("this is no element-wise operation");
  }

  // A square is common enough to deserve a kernel with no pow in it.
  static bool IsSquare(const Statement& statement, const SyntaxNode& node,
                       std::span<const Item> args) {
    if (node.text != "**" || !Number(args[0]).instruction || args[0]->dtype == Dtype::kBool)
      return false;
    const SyntaxNode& exponent = statement.nodes[&node - statement.nodes.data() - 1];
    return exponent.kind == SyntaxNode::kNumber && args[1]->integer == Integer(2);
  }

  Value Call(const Statement& statement, const SyntaxNode& node, std::span<const Item> args) {
    const auto keywords = statement.KeywordsOf(node);
    if (node.text == "round" && node.kind == SyntaxNode::kCall && !node.of_numpy &&
        args.size() == 1 && args[0] && args[0]->weak)
      CannotStream("this is Python's round");
    if (node.module.empty()) {
      if (ReductionCalled(node.text) != Reduction::kNone) return Reduce(statement, node, args);
      const Elementwise* function = FindElementwise(node.text, node.of_numpy);
      const auto is_parameter = [&](std::string_view keyword) {
        return function->parameters->Find(keyword).has_value();
      };
      if (function && !IsNonzeroCall(node.text, args.size()) &&
          std::ranges::all_of(keywords, is_parameter))
        return Apply(*function, node.text, args, keywords);
      if (!function && node.kind == SyntaxNode::kCall && !FindFunction(node.text) &&
          !FindConstant(node.text))
        Throw(ErrorKind::kName, "unknown function " + Quote(node.text));
    }
    CannotStream(absl::StrCat("this call of ", Quote(node.text), " is not element-wise"));
  }

  Value Apply(const Elementwise& function, std::string_view name, std::span<const Item> args,
              std::span<const std::string_view> keywords) {
    absl::InlinedVector<Value, 5> values;
    unsigned omitted = 0;
    for (const int given : function.parameters->Match(name, args.size(), keywords)) {
      const bool left_out = function.parameters->IsOptional(values.size()) &&
                            (given == Parameters::kOmitted || !args[given]);
      omitted |= unsigned{left_out} << values.size();
      values.push_back(left_out ? Value::Of(false) : Number(args[given]));
    }
    return function.Apply(builder_, {values, omitted});
  }

  Value Reduce(const Statement& statement, const SyntaxNode& node, std::span<const Item> args) {
    if (args.size() != 1 || node.keywords > 0)
      CannotStream(absl::StrCat(node.text, " has an axis or other options"));
    if (!statement.is_last || &node != &statement.nodes.back())
      CannotStream(absl::StrCat(node.text, " is not the last step"));
    if (!Number(args[0]).instruction && !scope_.arrays.empty())
      CannotStream(absl::StrCat("the argument of ", node.text, " uses no array"));
    reduction_ = ReductionCalled(node.text);
    return *args[0];
  }

  Item LookUp(const SyntaxNode& node) {
    const std::string_view name = node.text;
    if (!node.of_numpy) {
      if (const auto found = names_.find(name); found != names_.end()) return found->second;
      if (const auto found = scope_.scalars.find(name); found != scope_.scalars.end())
        return found->second;
      if (const auto found = scope_.arrays.find(name); found != scope_.arrays.end())
        return names_.emplace(name, builder_.Input(name, found->second)).first->second;
    }
    const Object& constant = ConstantCalled(name, node.of_numpy);
    if (const auto* value = constant.As<Value>()) return *value;
    if (!constant.As<None>()) CannotStream(absl::StrCat(name, " is no number"));
    return std::nullopt;
  }

  static const Value& Number(const Item& item) {
    if (!item) CannotStream("None is no number");
    return *item;
  }

  const std::string_view source_;
  const std::span<const Statement> statements_;
  const Scope& scope_;
  ProgramBuilder builder_;
  Reduction reduction_ = Reduction::kNone;
  std::map<std::string_view, Value> names_;
  Place place_{};
};

}  // namespace

absl::StatusOr<Checked> Check(std::string_view source, const Scope& scope,
                              std::optional<Dtype> output) {
  GF_RETURN_IF_ERROR(CheckScope(scope));
  if (source.size() > kMaxExpressionBytes) {
    return Unstreamable(absl::StrCat("column ", kMaxExpressionBytes + 1,
                                     ": the expression is longer than ", kMaxExpressionBytes,
                                     " bytes"));
  }
  if (output && IsComplex(*output)) return Unstreamable("the output is complex");
  std::vector<Statement> statements;
  for (Parser parser(source, /*wants_result=*/true); const Statement* statement = parser.Next();) {
    if (!statement->error.ok())
      return Locate(statement->error, source, statements.size(), statement->place);
    statements.push_back(*statement);
  }
  absl::StatusOr<Checked> typed = Checker(source, statements, scope).Run();
  if (!output || (typed.ok() && typed->program.dtype == *output)) return typed;
  Scope untyped = scope;
  for (auto& [name, value] : untyped.scalars) value = value.Weakened();
  absl::StatusOr<Checked> weak = Checker(source, statements, untyped).Run();
  if (!weak.ok() || weak->program.dtype != *output) return typed;
  // uint64 with an int64 scalar is float64, which would lose bits on the way back.
  if (!typed.ok() || IsFloat(typed->program.dtype) != IsFloat(*output)) return weak;
  return Checker(source, statements, scope).Run(output);
}

bool NeedsWholeArrays(const absl::Status& status) {
  return status.GetPayload(kWholeArrays).has_value();
}

}  // namespace gpuferry::server
