#include "client/cli/io/list_text.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include "client/cli/io/pasted_text.h"
#include "client/cli/io/views.h"
#include "gpuferry/base/dtype_spelling.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

using Parts = std::vector<std::string_view>;

constexpr size_t kMaxDigits = 400;  // more than any float64 has
constexpr size_t kMaxDepth = 2 * kMaxDimensions + 8;
constexpr std::string_view kSpace = " \t\n";

bool IsDigits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

bool IsBool(std::string_view item) { return item == "True" || item == "False"; }

// decimal = decimal * factor + carry. False once it has too many digits.
bool MultiplyAdd(std::string& decimal, uint64_t factor, uint64_t carry) {
  for (size_t i = decimal.size(); i-- > 0; carry /= 10) {
    carry += (decimal[i] - '0') * factor;
    decimal[i] = static_cast<char>('0' + carry % 10);
  }
  if (carry > 0) decimal.insert(0, std::to_string(carry));
  return decimal.size() <= kMaxDigits;
}

// The value of "0xff", "0o17", "0b11" or "2**63". Any other text comes back as it is.
std::string InDecimal(const std::string& text) {
  if (const size_t at = text.find("**"); at != std::string::npos) {
    uint32_t base = 0;
    int exponent = 0;
    if (!IsDigits(text.substr(0, at)) || !absl::SimpleAtoi(text.substr(0, at), &base) || base < 2 ||
        !absl::SimpleAtoi(text.substr(at + 2), &exponent))
      return text;
    if (exponent < 0) return absl::StrFormat("%.17e", std::pow(base, exponent));
    std::string power = "1";
    while (exponent-- > 0) {
      if (!MultiplyAdd(power, base, 0)) return text;
    }
    return power;
  }
  if (text.size() < 3 || text[0] != '0') return text;
  const int base = text[1] == 'x' ? 16 : text[1] == 'o' ? 8 : text[1] == 'b' ? 2 : 0;
  std::string value = "0";
  for (const char& c : std::string_view(text).substr(2)) {
    uint64_t digit = 0;
    if (base == 0 || std::from_chars(&c, &c + 1, digit, base).ec != std::errc() ||
        !MultiplyAdd(value, base, digit))
      return text;
  }
  return value;
}

absl::StatusOr<std::string> PlainNumber(std::string_view item) {
  if (item == "...") return Refuse(item, "stands for values that were not printed; use numpy.save");
  std::string_view rest = item;
  if (rest.size() > 2 && (rest[0] == '"' || rest[0] == '\'') && rest.back() == rest[0])
    rest = rest.substr(1, rest.size() - 2);
  if (absl::EqualsIgnoreCase(ToAbsl(rest), "true")) return "True";
  if (absl::EqualsIgnoreCase(ToAbsl(rest), "false")) return "False";
  const bool negative = rest.starts_with('-');
  if (negative || rest.starts_with('+')) rest.remove_prefix(1);
  std::string text;
  for (size_t i = 0; i < rest.size(); ++i) {
    const bool groups = rest[i] == '_' && i > 0 && i + 1 < rest.size() &&
                        absl::ascii_isalnum(rest[i - 1]) && absl::ascii_isxdigit(rest[i + 1]);
    if (!groups) text += absl::ascii_tolower(rest[i]);
  }
  text = (negative ? "-" : "+") + InDecimal(text);
  char* end = nullptr;
  std::strtod(text.c_str(), &end);
  if (IsComplexItem(text) && end != text.c_str() && (*end == '+' || *end == '-'))
    std::strtod(end, &end);
  if (std::string_view(end) != (IsComplexItem(text) ? "j" : ""))
    return Refuse(item, "is not a number");
  return text.substr(negative ? 0 : 1);
}

// Splits at the `separators` that are in no brackets.
Parts SplitOutsideBrackets(std::string_view text, std::string_view separators) {
  Parts parts;
  size_t start = 0;
  int depth = 0;
  for (size_t i = 0; i <= text.size(); ++i) {
    if (i == text.size() || (depth == 0 && Contains(separators, text[i]))) {
      parts.push_back(Stripped(text.substr(start, i - start)));
      start = i + 1;
    } else {
      depth += Contains("[({", text[i]) ? 1 : Contains("])}", text[i]) ? -1 : 0;
    }
  }
  return parts;
}

// True if `text` can be one number with `group` between its thousands and `point` before a
// fraction.
bool IsGrouped(std::string_view text, char group, char point) {
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  const size_t at = text.find(point);
  if (at != text.npos && !IsDigits(text.substr(at + 1))) return false;
  const Parts groups = Split(text.substr(0, at), group);
  return std::ranges::all_of(groups, IsDigits) && groups[0].size() <= 3 &&
         (groups.size() == 1 || groups[0][0] != '0') &&
         std::ranges::all_of(std::span(groups).subspan(1),
                             [](std::string_view digits) { return digits.size() == 3; });
}

// As in 12,345 or 1.234,5. Groups of one length, as in 100,200, are more likely a list.
bool MayBeOneNumber(std::string_view text) {
  if (Contains(text, '.')) return IsGrouped(text, ',', '.') || IsGrouped(text, '.', ',');
  return IsGrouped(text, ',', '.') && text.find(',') < 3;
}

// Refuses lists that are other numbers where commas or spaces go inside a number.
absl::Status CheckOneMeaning(std::string_view text, const Parts& parts) {
  const auto decimal_comma = [&](std::string_view part) {
    const size_t at = part.find(',');
    return at != part.npos && IsInteger(part.substr(0, at)) && IsDigits(part.substr(at + 1));
  };
  if (parts.size() > 1 && std::ranges::all_of(parts, decimal_comma)) {
    return Refuse(text, "may have decimal commas; write 1.5 for a fraction, or [[1,5],[2,5]]");
  }
  const auto all_grouped = [&](char group, char point) {
    return std::ranges::all_of(parts, [&](auto part) { return IsGrouped(part, group, point); });
  };
  const auto has_comma = [](std::string_view part) { return Contains(part, ','); };
  if (parts.size() > 1 && std::ranges::any_of(parts, has_comma) &&
      (all_grouped(',', '.') || (Contains(text, '.') && all_grouped('.', ',')))) {
    return Refuse(text,
                  "may have separators of thousands; write 1234.5, or for a table put a "
                  "space after each comma");
  }
  const auto thousands = [&](std::string_view high, std::string_view low) {
    low = low.substr(0, low.find('.'));
    return IsInteger(high) && high[0] != '0' && low.size() == 3 && low[0] == '0' && IsDigits(low) &&
           low.data() == high.data() + high.size() + 1 && low.data()[-1] != '\n';
  };
  if (std::ranges::adjacent_find(parts, thousands) == parts.end()) return absl::OkStatus();
  return Refuse(text, "may have separators of thousands; write 1000 or 1_000, and no leading 0");
}

// True for lines that all end in a comma and hold the same number of items, more than one.
bool IsTableWithFinalCommas(std::string_view text) {
  Parts rows = SplitOutsideBrackets(text, "\n");
  std::erase(rows, "");
  const auto width = [](std::string_view row) {
    return row.ends_with(',') ? SplitOutsideBrackets(row, ",").size() - 1 : 0;
  };
  const size_t first = width(rows[0]);
  return first > 1 && std::ranges::all_of(rows, [&](auto row) { return width(row) == first; });
}

bool IsPlainList(std::string_view text) {
  text = Stripped(text);
  if (text.starts_with('[') || text.starts_with('(')) text = text.substr(1, text.size() - 2);
  const Parts items = Split(text, ',', absl::SkipWhitespace());
  double number = 0;
  return std::ranges::all_of(items,
                             [&](auto item) { return absl::SimpleAtod(ToAbsl(item), &number); });
}

class Reader {
 public:
  explicit Reader(ListText& list) : list_(list) {}

  // The strongest separator in `text` makes its first axis. `enclosed` text is always a list.
  absl::StatusOr<Shape> Read(std::string_view text, bool enclosed, size_t depth) {
    if (depth > kMaxDepth) return Refuse(text, "is nested too deeply");
    text = Stripped(text);
    if (enclosed && text.empty()) return Shape{0};
    // Lines are rows, unless one long row was wrapped.
    const bool wrapped = enclosed || (Contains(text, ",\n") && !IsTableWithFinalCommas(text));
    for (const std::string_view separators : {wrapped ? "" : "\n", ";", ",", kSpace.data()}) {
      Parts parts = SplitOutsideBrackets(text, separators);
      if (parts.size() == 1) continue;
      if (Contains(separators, '\n')) std::erase(parts, "");
      if (parts.back().empty()) parts.pop_back();  // as in Python's "(3,)"
      GF_RETURN_IF_ERROR(CheckOneMeaning(text, parts));
      for (const std::string_view part : parts) {
        if (separators == "," && SplitOutsideBrackets(part, kSpace).size() > 1)
          return Refuse(text, "has both commas and spaces between numbers; use one of them");
      }
      return Stack(text, parts, depth);
    }
    return enclosed ? Stack(text, {text}, depth) : ReadOne(text, depth);
  }

  // NumPy leaves out the dtype if it is bool, int64 or float64, and PyTorch the first two.
  std::optional<Dtype> ImpliedDtype() const {
    if (!in_array_ && !in_tensor_) return std::nullopt;
    if (list_.AllBools()) return Dtype::kBool;
    if (list_.AnyComplex()) return in_array_ ? std::optional(Dtype::kComplex128) : std::nullopt;
    const auto whole = [](std::string_view item) { return IsInteger(item) || IsBool(item); };
    if (!list_.items.empty() && std::ranges::all_of(list_.items, whole)) return Dtype::kInt64;
    return in_array_ ? std::optional(Dtype::kFloat64) : std::nullopt;
  }

 private:
  absl::StatusOr<Shape> Stack(std::string_view text, const Parts& parts, size_t depth) {
    std::optional<Shape> shape;
    for (const std::string_view part : parts) {
      GF_ASSIGN_OR_RETURN(const Shape row, Read(part, /*enclosed=*/false, depth + 1));
      if (shape.value_or(row) != row) return Refuse(text, "has rows of unequal length");
      shape = row;
    }
    Shape all = shape.value_or(Shape());
    all.insert(all.begin(), parts.size());
    return all;
  }

  absl::StatusOr<Shape> ReadOne(std::string_view text, size_t depth) {
    // Python prints a complex number in parentheses.
    if (text.starts_with('(') && text.ends_with("j)") && text.find_first_of(", ") == text.npos)
      text = text.substr(1, text.size() - 2);
    for (const std::string_view ends : {"[]", "()", "{}"}) {
      if (text.starts_with(ends[0]) && text.ends_with(ends[1]))
        return Read(text.substr(1, text.size() - 2), /*enclosed=*/true, depth + 1);
    }
    if (const size_t at = text.find('('); at != text.npos && text.ends_with(')')) {
      const std::string_view name = LastName(text.substr(0, at));
      const Parts arguments = SplitOutsideBrackets(text.substr(at + 1, text.size() - at - 2), ",");
      const bool typed = ParseDtype(name).ok();
      if (typed) GF_RETURN_IF_ERROR(SetDtype(name));
      in_array_ |= name == "array";
      in_tensor_ |= name == "tensor";
      if (typed || name == "array" || name == "tensor") return ReadCall(arguments, depth);
    }
    // NumPy prints its bools as np.True_ and np.False_.
    if (text == "np.True_" || text == "np.False_") text = text.substr(3, text.size() - 4);
    GF_ASSIGN_OR_RETURN(list_.items.emplace_back(), PlainNumber(text));
    return Shape();
  }

  absl::StatusOr<Shape> ReadCall(const Parts& arguments, size_t depth) {
    GF_ASSIGN_OR_RETURN(Shape shape, Read(arguments[0], /*enclosed=*/false, depth + 1));
    for (const std::string_view argument : std::span(arguments).subspan(1)) {
      if (argument.starts_with("dtype=")) {
        GF_RETURN_IF_ERROR(SetDtype(LastName(argument)));
      } else if (!argument.starts_with("device=")) {
        return Refuse(argument, "cannot follow a list's values");
      }
    }
    return shape;
  }

  // "int8" of "dtype=np.int8" or "dtype='int8'".
  static std::string_view LastName(std::string_view text) {
    text = text.substr(0, text.find_last_not_of("'\"") + 1);
    return text.substr(text.find_last_of("=.'\"") + 1);
  }

  absl::Status SetDtype(std::string_view name) {
    // PyTorch's float and int are not NumPy's.
    const std::optional<Dtype> spelled = in_tensor_ ? std::nullopt : DtypeSpelled(name);
    GF_ASSIGN_OR_RETURN(const Dtype dtype, spelled ? *spelled : ParseDtype(name));
    if (list_.dtype.value_or(dtype) != dtype) return Refuse(name, "is a second dtype in one list");
    list_.dtype = dtype;
    list_.names_dtype = true;
    return absl::OkStatus();
  }

  ListText& list_;
  bool in_array_ = false;
  bool in_tensor_ = false;
};

}  // namespace

bool IsInteger(std::string_view item) {
  return IsDigits(item.substr(item.starts_with('-') ? 1 : 0));
}

bool IsComplexItem(std::string_view item) { return item.ends_with('j'); }

bool ListText::AnyComplex() const { return std::ranges::any_of(items, IsComplexItem); }

bool ListText::AllBools() const { return !items.empty() && std::ranges::all_of(items, IsBool); }

absl::StatusOr<ListText> ListText::Parse(std::string_view text) {
  GF_ASSIGN_OR_RETURN(std::string plain, CleanPastedText(text));
  if (Stripped(plain).empty())
    return absl::InvalidArgumentError("it is empty; write [] for an empty list");
  // A spreadsheet may save empty rows after the last.
  plain.resize(std::min(plain.size(), plain.find('\n', plain.find_last_not_of(",; \t\n"))));
  ListText list;
  Reader reader(list);
  GF_ASSIGN_OR_RETURN(list.shape, reader.Read(plain, /*enclosed=*/false, 0));
  list.may_round = list.dtype ? IsFloat(*list.dtype) : IsPlainList(text);
  if (!list.dtype) list.dtype = reader.ImpliedDtype();
  list.may_be_one_number = list.items.size() > 1 && MayBeOneNumber(Stripped(plain));
  return list;
}

}  // namespace gpuferry::cli
