#include "server/expr/syntax/lexer.h"

#include <algorithm>
#include <string>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"

#include "gpuferry/base/text.h"

namespace gpuferry::server {
namespace {

// Beyond ASCII, anything can be part of a name but these: spaces, punctuation and symbols, which a
// formula pasted from a document has in place of operators.
constexpr std::pair<char32_t, char32_t> kSymbols[] = {
    {0x80, 0xA9},     {0xAB, 0xB4},     {0xB6, 0xB9},     {0xBB, 0xBF},     {0xD7, 0xD7},
    {0xF7, 0xF7},     {0x2000, 0x208F}, {0x20A0, 0x20CF}, {0x2190, 0x2BFF}, {0x3000, 0x3003},
    {0xFEFF, 0xFF0F}, {0xFF1A, 0xFF20}, {0xFFF0, 0xFFFF}};

bool IsWordCharacter(char32_t code) {
  if (code < 0x80) return absl::ascii_isalnum(code) || code == '_';
  return std::ranges::none_of(
      kSymbols, [&](const auto& range) { return range.first <= code && code <= range.second; });
}

// Of a number, from its prefix.
int BaseOf(std::string_view text) {
  const char letter = text.size() > 1 && text[0] == '0' ? absl::ascii_tolower(text[1]) : '0';
  return letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
}

bool StartsNumber(std::string_view text) {
  const size_t digit = text.starts_with('.') ? 1 : 0;
  return digit < text.size() && absl::ascii_isdigit(text[digit]);
}

// Of the name or number that `text` starts with. A number takes in any letters that follow it.
size_t WordLength(std::string_view text) {
  const bool decimal = StartsNumber(text) && BaseOf(text) == 10;
  size_t length = 0;
  while (length < text.size()) {
    const auto byte = static_cast<unsigned char>(text[length]);
    const auto [code, bytes] =
        byte < 0x80 ? Character{byte, 1} : FirstCharacter(text.substr(length));
    const bool sign =
        (code == '+' || code == '-') && length > 0 && absl::ascii_tolower(text[length - 1]) == 'e';
    const bool goes_on = IsWordCharacter(code) || (decimal && (code == '.' || sign));
    if (!goes_on) break;
    length += bytes;
  }
  return length;
}

// With its quotes. It is 0 unless the string ends on its line and has no backslash.
size_t StringLength(std::string_view text) {
  if (text[0] != '"' && text[0] != '\'') return 0;
  const auto* end = std::find_if(text.begin() + 1, text.end(),
                                 [&](char c) { return c == text[0] || c == '\n' || c == '\\'; });
  return end != text.end() && *end == text[0] ? end + 1 - text.begin() : 0;
}

std::pair<size_t, Precedence> ReadSymbol(std::string_view text) {
  using enum Precedence;
  const bool doubled = text.size() > 1 && text[1] == text[0];
  const auto equals_at = [&](size_t i) { return i < text.size() && text[i] == '='; };
  const auto infix = [&](size_t length, Precedence precedence) {
    return equals_at(length) ? std::pair(length + 1, kNone) : std::pair(length, precedence);
  };
  switch (text[0]) {
    case '+':
    case '-':
      return infix(1, kSum);
    case '*':
      return doubled ? infix(2, kPower) : infix(1, kProduct);
    case '/':
      return infix(doubled ? 2 : 1, kProduct);
    case '%':
    case '@':
      return infix(1, kProduct);
    case '&':
      return infix(1, kAnd);
    case '^':
      return infix(1, kXor);
    case '|':
      return infix(1, kOr);
    case '<':
    case '>':
      if (doubled) return infix(2, kShift);
      return {equals_at(1) ? 2 : 1, kComparison};
    case '=':
    case '!':
      if (equals_at(1)) return {2, kComparison};
      return {1, kNone};
    default:
      return {text.starts_with("...") ? 3 : FirstCharacter(text).bytes, kNone};
  }
}

bool Opens(const Token& token) { return token == "(" || token == "["; }
bool Closes(const Token& token) { return token == ")" || token == "]"; }

}  // namespace

Lexer::Lexer(std::string_view source, bool one_line) : rest_(source), one_line_(one_line) {
  token_ = Scan();
  token_.starts_line = true;
  indentation_ = token_.column;
}

Token Lexer::Scan() {
  bool starts_line = false;
  for (bool continued = false; !rest_.empty();) {
    if (rest_[0] == '#') {
      rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
      continue;
    }
    if (rest_[0] == '\n') {
      starts_line |= !std::exchange(continued, false);
      ++line_;
      column_ = 0;
    } else if (rest_.starts_with("\\\n") || rest_.starts_with("\\\r\n")) {
      continued = true;
    } else if (!absl::ascii_isspace(rest_[0])) {
      break;
    }
    rest_.remove_prefix(1);
    ++column_;
  }
  Token token = {.text = rest_, .line = line_, .column = column_, .starts_line = starts_line};
  if (rest_.empty()) return token;
  size_t length = WordLength(rest_);
  if (length > 0) {
    token.kind = StartsNumber(rest_) ? Token::kNumber : Token::kName;
  } else if (length = StringLength(rest_); length > 0) {
    token.kind = Token::kString;
  } else {
    token.kind = Token::kSymbol;
    std::tie(length, token.precedence) = ReadSymbol(rest_);
  }
  token.text = rest_.substr(0, length);
  rest_.remove_prefix(length);
  for (const char byte : token.text) column_ += (byte & 0xC0) != 0x80 ? 1 : 0;
  return token;
}

void Lexer::Advance() {
  if (held_) {
    token_ = *std::exchange(held_, std::nullopt);
    indentation_ = token_.column;
    return;
  }
  if (Opens(token_)) ++open_brackets_;
  if (Closes(token_) && open_brackets_ > 0) --open_brackets_;
  const Token line_break = {rest_.substr(0, 0), line_, column_, Token::kLineBreak};
  const Token next = Scan();
  const bool ends_statement = [&] {
    if (!next.starts_line || next.kind == Token::kEnd || open_brackets_ > 0 || one_line_)
      return false;
    const bool at_operator = token_.precedence != Precedence::kNone || token_ == "=" ||
                             (next.precedence != Precedence::kNone && token_ != ";");
    return !at_operator || next.column <= indentation_;
  }();
  if (ends_statement) held_ = next;
  token_ = ends_statement ? line_break : next;
}

Token Lexer::Peek(int ahead) const {
  Lexer copy = *this;
  while (ahead-- > 0) copy.Advance();
  return copy.token_;
}

void Lexer::SkipStatement(const Token& first) {
  for (; token_.kind != Token::kEnd && token_.kind != Token::kLineBreak && token_ != ";";
       Advance()) {
    if (token_.starts_line && token_.line > first.line && token_.column <= indentation_ &&
        !Closes(token_)) {
      held_ = token_;
      token_ = {token_.text.substr(0, 0), token_.line, token_.column, Token::kLineBreak};
      break;
    }
  }
  open_brackets_ = 0;
}

bool IsName(std::string_view text) {
  return !text.empty() && !StartsNumber(text) && WordLength(text) == text.size();
}

std::optional<Value> ParseNumber(std::string_view token) {
  const int base = BaseOf(token);
  const size_t first = base == 10 ? 0 : 2;
  const auto is_digit = base == 16 ? absl::ascii_isxdigit : absl::ascii_isdigit;
  const bool imaginary = base == 10 && absl::ascii_tolower(token.back()) == 'j';
  if (imaginary) token.remove_suffix(1);
  std::string plain;
  for (size_t i = first; i < token.size(); ++i) {
    const bool separator = token[i] == '_' && (i == first || is_digit(token[i - 1])) &&
                           i + 1 < token.size() && is_digit(token[i + 1]);
    if (!separator) plain += token[i];
  }
  if (!imaginary && plain.find('.') == std::string::npos) {
    if (const std::optional<Integer> whole = Integer::Parse(plain, base)) return Value::Of(*whole);
  }
  double real = 0;
  if (base != 10 || !absl::SimpleAtod(plain, &real)) return std::nullopt;
  return imaginary ? Value::OfComplex({0, real}) : Value::Of(real);
}

}  // namespace gpuferry::server
