#include "server/expr/parser.h"

#include <algorithm>
#include <charconv>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

#include "gpuferry/status_macros.h"
#include "gpuferry/text.h"

namespace gpuferry::server {
namespace {

// Python's, from loosest to tightest.
enum Precedence { kNone, kComparison, kOr, kXor, kAnd, kSum, kProduct, kUnary, kPower };

Precedence PrecedenceOf(std::string_view token) {
  constexpr std::pair<std::string_view, Precedence> kInfix[] = {
      {"<", kComparison},  {"<=", kComparison}, {">", kComparison}, {">=", kComparison},
      {"==", kComparison}, {"!=", kComparison}, {"|", kOr},         {"^", kXor},
      {"&", kAnd},         {"+", kSum},         {"-", kSum},        {"*", kProduct},
      {"/", kProduct},     {"//", kProduct},    {"%", kProduct},    {"**", kPower}};
  for (const auto& [text, precedence] : kInfix) {
    if (text == token) return precedence;
  }
  return kNone;
}

bool IsWordByte(char c) { return absl::ascii_isalnum(c) || c == '_'; }

bool StartsNumber(std::string_view text) {
  const size_t digit = text.starts_with('.') ? 1 : 0;
  return digit < text.size() && absl::ascii_isdigit(text[digit]);
}

// A number takes in any letters that follow it, so that "2x" is one bad token.
size_t TokenLength(std::string_view rest) {
  if (rest.empty()) return 0;
  const bool number = StartsNumber(rest);
  if (!number && !IsWordByte(rest[0])) {
    return rest.size() > 1 && PrecedenceOf(rest.substr(0, 2)) != kNone ? 2 : 1;
  }
  size_t length = 1;
  for (; length < rest.size(); ++length) {
    const char c = rest[length];
    const bool sign = (c == '+' || c == '-') && absl::ascii_tolower(rest[length - 1]) == 'e';
    const bool in_number = number && (c == '.' || sign);
    if (!IsWordByte(c) && !in_number) break;
  }
  return length;
}

class Parser {
 public:
  explicit Parser(std::string_view source) : source_(source), token_(source.substr(0, 0)) {
    Advance();
  }

  absl::StatusOr<Tree> Run() && {
    while (IsName(token_) && TokenAfter(token_) == "=") {
      Node binding = Take(Node::kBinding);
      Advance();
      GF_RETURN_IF_ERROR(AddChild(binding, kComparison));
      tree_.push_back(std::move(binding));
      GF_RETURN_IF_ERROR(Expect(";", "\";\" and then the result"));
    }
    GF_RETURN_IF_ERROR(Expression(kComparison));
    if (!token_.empty()) return Unexpected("an operator or the end");
    return std::move(tree_);
  }

 private:
  std::string_view TokenAfter(std::string_view token) const {
    std::string_view rest = source_.substr(token.data() + token.size() - source_.data());
    while (!rest.empty() && absl::ascii_isspace(rest[0])) rest.remove_prefix(1);
    return rest.substr(0, TokenLength(rest));
  }
  void Advance() { token_ = TokenAfter(token_); }
  size_t column() const { return token_.data() - source_.data() + 1; }

  Node Take(Node::Kind kind) {
    Node node = {kind, token_, column()};
    Advance();
    return node;
  }

  absl::Status Unexpected(const char* wanted) const {
    const bool logic = token_ == "and" || token_ == "or" || token_ == "not" || token_ == "!";
    return ErrorAt(column(), absl::StrCat("expected ", wanted, ", not ",
                                          token_.empty() ? "the end" : Quote(token_),
                                          logic            ? "; write &, | or ~"
                                          : token_ == "if" ? "; write where()"
                                                           : ""));
  }

  absl::Status Expect(std::string_view token, const char* wanted) {
    if (token_ != token) return Unexpected(wanted);
    Advance();
    return absl::OkStatus();
  }

  absl::Status AddChild(Node& parent, int least) {
    GF_RETURN_IF_ERROR(Expression(least));
    parent.children.push_back(tree_.size() - 1);
    return absl::OkStatus();
  }

  // Takes operators that bind at least as tightly as `least`. The root ends up last in the tree.
  absl::Status Expression(int least) {
    if (++depth_ > kMaxNesting) {
      return ErrorAt(column(), absl::StrCat("the expression nests deeper than ", kMaxNesting));
    }
    GF_RETURN_IF_ERROR(Operand());
    for (bool compared = false; PrecedenceOf(token_) >= least;) {
      const Precedence precedence = PrecedenceOf(token_);
      if (precedence == kComparison && std::exchange(compared, true)) {
        return ErrorAt(column(), "comparisons do not chain; write (a < b) & (b < c)");
      }
      Node node = Take(Node::kOperator);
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
    Node node;
    if (token_ == "-" || token_ == "+" || token_ == "~") {
      node = Take(Node::kOperator);
      GF_RETURN_IF_ERROR(AddChild(node, kUnary));
    } else if (!IsName(token_) || token_ == "not") {
      return Unexpected("a name, a number or \"(\"");
    } else if (TokenAfter(token_) != "(") {
      node = Take(Node::kName);
    } else {
      node = Take(Node::kCall);
      do {
        Advance();
        GF_RETURN_IF_ERROR(AddChild(node, kComparison));
      } while (token_ == ",");
      GF_RETURN_IF_ERROR(Expect(")", "\",\" or \")\""));
    }
    tree_.push_back(std::move(node));
    return absl::OkStatus();
  }

  absl::Status Literal() {
    Node node = Take(Node::kNumber);
    const char* const begin = node.text.data();
    const char* const end = begin + node.text.size();
    const bool whole = std::ranges::all_of(node.text, absl::ascii_isdigit);
    const auto [rest, error] = whole ? std::from_chars(begin, end, node.number.emplace<int64_t>())
                                     : std::from_chars(begin, end, node.number.emplace<double>());
    if (rest != end) return ErrorAt(node.column, Quote(node.text) + " is not a number");
    if (error != std::errc()) {
      return ErrorAt(node.column,
                     absl::StrCat(Quote(node.text), " does not fit ", whole ? "int64" : "float64"));
    }
    tree_.push_back(std::move(node));
    return absl::OkStatus();
  }

  const std::string_view source_;
  std::string_view token_;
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

bool IsName(std::string_view text) {
  return !text.empty() && !absl::ascii_isdigit(text[0]) && std::ranges::all_of(text, IsWordByte);
}

absl::Status ErrorAt(size_t column, std::string_view message) {
  return absl::InvalidArgumentError(absl::StrCat("column ", column, ": ", message));
}

}  // namespace gpuferry::server
