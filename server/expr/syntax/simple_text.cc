#include "server/expr/syntax/simple_text.h"

#include <algorithm>
#include <array>

#include "server/expr/syntax/lexer.h"
#include "server/expr/typing/elementwise.h"

namespace gpuferry::server {
namespace {

// Passes over operands and operators while they alternate. False if an operand or ")" is missing.
bool SkipExpression(Lexer& lexer) {
  const Token& token = lexer.token();
  for (size_t open = 0;; lexer.Advance()) {
    if (token == "(") ++open;
    if (token == "(" || token == "-" || token == "+" || token == "~") continue;
    if ((token == "np" || token == "numpy") && lexer.Peek() == ".") {
      lexer.Advance();
      lexer.Advance();
    }
    if (token.kind == Token::kName && lexer.Peek() == "(") {
      if (!FindElementwise(token.text) && ReductionCalled(token.text) == Reduction::kNone)
        return false;
      continue;
    }
    if (token.kind != Token::kName && token.kind != Token::kNumber) return false;
    for (lexer.Advance(); open > 0 && (token == ")" || (token == "," && lexer.Peek() == ")"));
         lexer.Advance()) {
      if (token == ")") --open;
    }
    if (token == "@") return false;
    if (token.precedence == Precedence::kNone && (open == 0 || token != ",")) return open == 0;
  }
}

}  // namespace

bool IsSimpleText(std::string_view source) {
  if (source.size() > kMaxExpressionBytes || source.find_first_of("#\\") != std::string_view::npos)
    return false;
  Lexer lexer(source, /*one_line=*/true);
  while (lexer.token().kind == Token::kName && lexer.Peek() == "=") {
    lexer.Advance();
    lexer.Advance();
    if (!SkipExpression(lexer) || lexer.token() != ";") return false;
    lexer.Advance();
  }
  if (!SkipExpression(lexer)) return false;
  if (lexer.token() == ";") lexer.Advance();
  return lexer.token().kind == Token::kEnd;
}

Reduction ReductionCalled(std::string_view name) {
  constexpr std::array<std::string_view, 5> kNames = {"", "sum", "mean", "min", "max"};
  const auto* found = std::ranges::find(kNames, name);
  return found == kNames.end() ? Reduction::kNone : static_cast<Reduction>(found - kNames.begin());
}

}  // namespace gpuferry::server
