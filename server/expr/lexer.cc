#include "server/expr/lexer.h"

#include <algorithm>
#include <string>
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

}  // namespace

size_t TokenLength(std::string_view text) {
  const bool decimal = StartsNumber(text) && BaseOf(text) == 10;
  size_t length = 0;
  while (length < text.size()) {
    const auto [code, bytes] = FirstCharacter(text.substr(length));
    const bool sign =
        (code == '+' || code == '-') && length > 0 && absl::ascii_tolower(text[length - 1]) == 'e';
    if (!IsWordCharacter(code) && !(decimal && (code == '.' || sign))) break;
    length += bytes;
  }
  if (length > 0 || text.empty()) return length;
  for (const std::string_view pair : {"<=", ">=", "==", "!=", "//", "**", "<<", ">>"}) {
    if (text.starts_with(pair)) return 2;
  }
  return FirstCharacter(text).bytes;
}

bool IsName(std::string_view text) {
  return !text.empty() && !StartsNumber(text) && IsWordCharacter(FirstCharacter(text).code) &&
         TokenLength(text) == text.size();
}

bool StartsNumber(std::string_view text) {
  const size_t digit = text.starts_with('.') ? 1 : 0;
  return digit < text.size() && absl::ascii_isdigit(text[digit]);
}

std::optional<Value> ParseNumber(std::string_view token) {
  const int base = BaseOf(token);
  const size_t first = base == 10 ? 0 : 2;
  const auto is_digit = base == 16 ? absl::ascii_isxdigit : absl::ascii_isdigit;
  std::string plain;
  for (size_t i = first; i < token.size(); ++i) {
    const bool separator = token[i] == '_' && (i == first || is_digit(token[i - 1])) &&
                           i + 1 < token.size() && is_digit(token[i + 1]);
    if (!separator) plain += token[i];
  }
  if (const std::optional<Integer> whole = Integer::Parse(plain, base)) return Value::Of(*whole);
  double real = 0;
  if (base == 10 && absl::SimpleAtod(plain, &real)) return Value::Of(real);
  return std::nullopt;
}

}  // namespace gpuferry::server
