#pragma once

// The tokens of a program, which are spelled as Python's.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "server/expr/value.h"

namespace gpuferry::server {

// Python's, from loosest to tightest.
enum class Precedence : uint8_t {
  kNone,
  kComparison,
  kOr,
  kXor,
  kAnd,
  kShift,
  kSum,
  kProduct,
  kUnary,
  kPower
};

struct Token {
  enum Kind : uint8_t { kEnd, kLineBreak, kName, kNumber, kString, kSymbol };

  bool operator==(std::string_view other) const { return text == other; }
  // "+=" and the like.
  bool IsAugmented() const {
    return kind == kSymbol && text.size() > 1 && text.back() == '=' &&
           precedence == Precedence::kNone;
  }

  std::string_view text;  // within the source
  uint32_t line = 1;
  uint32_t column = 1;  // in characters
  Kind kind = kEnd;
  Precedence precedence = Precedence::kNone;  // as an infix operator
  bool starts_line = true;
};

// A line break is a token only where it ends a statement. So it is none within brackets, or next to
// an operator if the new line is indented further than the statement's first.
class Lexer {
 public:
  // With `one_line`, no line break is a token.
  Lexer(std::string_view source, bool one_line);

  const Token& token() const { return token_; }
  void Advance();
  Token Peek(int ahead = 1) const;

  // Moves to the separator after a statement that has an error, whose brackets may never close.
  void SkipStatement(const Token& first);

 private:
  Token Scan();

  std::string_view rest_;
  bool one_line_;
  Token token_;
  std::optional<Token> held_;  // what follows a line break
  uint32_t line_ = 1;
  uint32_t column_ = 1;
  uint32_t indentation_ = 0;
  size_t open_brackets_ = 0;
};

bool IsName(std::string_view text);
// Nothing for a token such as "2x".
std::optional<Value> ParseNumber(std::string_view token);

}  // namespace gpuferry::server
