#include "server/expr/parser.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "server/expr/lexer.h"

namespace gpuferry::server {
namespace {

// Python's, from loosest to tightest.
enum Precedence { kNone, kComparison, kOr, kXor, kAnd, kShift, kSum, kProduct, kUnary, kPower };

Precedence PrecedenceOf(std::string_view token) {
  constexpr std::pair<std::string_view, Precedence> kInfix[] = {
      {"<", kComparison},  {"<=", kComparison}, {">", kComparison}, {">=", kComparison},
      {"==", kComparison}, {"!=", kComparison}, {"|", kOr},         {"^", kXor},
      {"&", kAnd},         {"<<", kShift},      {">>", kShift},     {"+", kSum},
      {"-", kSum},         {"*", kProduct},     {"/", kProduct},    {"//", kProduct},
      {"%", kProduct},     {"**", kPower}};
  for (const auto& [text, precedence] : kInfix) {
    if (text == token) return precedence;
  }
  return kNone;
}

// What to write for a token that Python has and expressions lack, or that only looks like an
// operator.
std::string AdviceOn(std::string_view token) {
  if (token == "and" || token == "or" || token == "not" || token == "!") return "; write &, | or ~";
  if (token == "if") return "; write where()";
  const char32_t code = token.empty() ? 0 : FirstCharacter(token).code;
  if (code < 0x80 || IsName(token)) return "";
  return absl::StrFormat(" (U+%04X); operators and spaces are ASCII", uint32_t{code});
}

class Parser {
 public:
  explicit Parser(std::string_view source) : source_(source), token_(source.substr(0, 0)) {
    Advance();
  }

  absl::StatusOr<Tree> Run() && {
    while (IsName(token_) && TokenAfter(token_) == "=") {
      SyntaxNode binding = Take(SyntaxNode::kBinding);
      Advance();
      GF_RETURN_IF_ERROR(AddChild(binding, kComparison));
      tree_.push_back(std::move(binding));
      GF_RETURN_IF_ERROR(Expect(";", "\";\" and then the result"));
    }
    GF_RETURN_IF_ERROR(Expression(kComparison));
    if (token_ == ";" && TokenAfter(token_).empty()) Advance();
    if (!token_.empty()) return Unexpected("an operator or the end");
    return std::move(tree_);
  }

 private:
  std::string_view TokenAfter(std::string_view token) const {
    std::string_view rest = source_.substr(token.data() + token.size() - source_.data());
    while (!rest.empty() && absl::ascii_isspace(rest[0])) rest.remove_prefix(1);
    return rest.substr(0, TokenLength(rest));
  }
  void Advance() {
    const char* const from = token_.data();
    token_ = TokenAfter(token_);
    column_ += std::count_if(from, token_.data(), [](char byte) { return (byte & 0xC0) != 0x80; });
  }

  SyntaxNode Take(SyntaxNode::Kind kind) {
    SyntaxNode node = {kind, token_, column_};
    Advance();
    return node;
  }

  absl::Status Unexpected(const char* wanted) const {
    return ErrorAt(column_,
                   absl::StrCat("expected ", wanted, ", not ",
                                token_.empty() ? "the end" : Quote(token_), AdviceOn(token_)));
  }

  absl::Status Expect(std::string_view token, const char* wanted) {
    if (token_ != token) return Unexpected(wanted);
    Advance();
    return absl::OkStatus();
  }

  absl::Status AddChild(SyntaxNode& parent, int least) {
    GF_RETURN_IF_ERROR(Expression(least));
    parent.children.push_back(tree_.size() - 1);
    return absl::OkStatus();
  }

  // Takes operators that bind at least as tightly as `least`. The root ends up last in the tree.
  absl::Status Expression(int least) {
    if (++depth_ > kMaxNesting) {
      return ErrorAt(column_, absl::StrCat("the expression nests deeper than ", kMaxNesting));
    }
    GF_RETURN_IF_ERROR(Operand());
    for (bool compared = false; PrecedenceOf(token_) >= least;) {
      const Precedence precedence = PrecedenceOf(token_);
      if (precedence == kComparison && std::exchange(compared, true)) {
        return ErrorAt(column_, "comparisons do not chain; write (a < b) & (b < c)");
      }
      SyntaxNode node = Take(SyntaxNode::kOperator);
      node.children = {tree_.size() - 1};
      GF_RETURN_IF_ERROR(AddChild(node, precedence == kPower ? kUnary : precedence + 1));
      tree_.push_back(std::move(node));
    }
    --depth_;
    return absl::OkStatus();
  }

  absl::Status Operand() {
    if (StartsNumber(token_)) return Literal();
    if (token_ == "(") {
      Advance();
      GF_RETURN_IF_ERROR(Expression(kComparison));
      return Expect(")", "\")\"");
    }
    const bool of_numpy = (token_ == "np" || token_ == "numpy") && TokenAfter(token_) == "." &&
                          IsName(TokenAfter(TokenAfter(token_)));
    for (int skipped = 0; of_numpy && skipped < 2; ++skipped) Advance();
    SyntaxNode node;
    if (token_ == "-" || token_ == "+" || token_ == "~") {
      node = Take(SyntaxNode::kOperator);
      GF_RETURN_IF_ERROR(AddChild(node, kUnary));
    } else if (!IsName(token_) || token_ == "not") {
      return Unexpected("a name, a number or \"(\"");
    } else if (TokenAfter(token_) != "(") {
      node = Take(of_numpy ? SyntaxNode::kConstant : SyntaxNode::kName);
    } else {
      node = Take(SyntaxNode::kCall);
      do {
        Advance();
        if (token_ == ")" && !node.children.empty()) break;
        GF_RETURN_IF_ERROR(AddChild(node, kComparison));
      } while (token_ == ",");
      GF_RETURN_IF_ERROR(Expect(")", "\",\" or \")\""));
    }
    tree_.push_back(std::move(node));
    return absl::OkStatus();
  }

  absl::Status Literal() {
    SyntaxNode node = Take(SyntaxNode::kNumber);
    node.number = ParseNumber(node.text);
    if (!node.number) return ErrorAt(node.column, Quote(node.text) + " is not a number");
    tree_.push_back(std::move(node));
    return absl::OkStatus();
  }

  const std::string_view source_;
  std::string_view token_;
  size_t column_ = 1;
  Tree tree_;
  int depth_ = 0;
};

}  // namespace

absl::StatusOr<Tree> Parse(std::string_view source) {
  if (source.size() > kMaxExpressionBytes) {
    return ErrorAt(kMaxExpressionBytes + 1,
                   absl::StrCat("the expression is longer than ", kMaxExpressionBytes, " bytes"));
  }
  return Parser(source).Run();
}

absl::Status ErrorAt(size_t column, std::string_view message) {
  return absl::InvalidArgumentError(absl::StrCat("column ", column, ": ", message));
}

}  // namespace gpuferry::server
