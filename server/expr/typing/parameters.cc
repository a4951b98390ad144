#include "server/expr/typing/parameters.h"

#include <bit>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include "gpuferry/base/text.h"
#include "server/expr/graph/program_error.h"

namespace gpuferry::server {

Parameters::Parameters(std::string_view text) {
  for (std::string_view word : absl::StrSplit(text, ' ', absl::SkipEmpty())) {
    const size_t index = names_.size();
    if (absl::ConsumePrefix(&word, "*")) rest_ = index;
    if (absl::ConsumeSuffix(&word, "?") || rest_ == index) optional_ |= 1U << index;
    names_.push_back(word.substr(0, word.find('|')));
    for (const std::string_view name : absl::StrSplit(word, '|'))
      keywords_.emplace_back(name, index);
  }
}

std::optional<size_t> Parameters::Find(std::string_view keyword) const {
  for (const auto& [name, index] : keywords_) {
    if (name == keyword) return index;
  }
  return std::nullopt;
}

absl::InlinedVector<int, 8> Parameters::Match(std::string_view function, size_t count,
                                              std::span<const std::string_view> keywords) const {
  const size_t positional = count - keywords.size();
  if (positional > names_.size() && !rest_) RefuseCount(function, count);
  absl::InlinedVector<int, 8> given(names_.size(), kOmitted);
  for (size_t i = 0; i < std::min(positional, rest_.value_or(positional)); ++i)
    given[i] = static_cast<int>(i);
  for (size_t i = 0; i < keywords.size(); ++i) {
    const std::optional<size_t> index = Find(keywords[i]);
    if (!index)
      Throw(ErrorKind::kType, absl::StrCat(function, " has no parameter ", Quote(keywords[i])));
    if (given[*index] != kOmitted || (index == rest_ && positional > *index))
      Throw(ErrorKind::kType, absl::StrCat(function, " got ", keywords[i], " twice"));
    given[*index] = static_cast<int>(positional + i);
  }
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i] != kOmitted || IsOptional(i)) continue;
    if (keywords.empty() && !rest_) RefuseCount(function, count);
    Throw(ErrorKind::kType, absl::StrCat(function, " lacks its argument ", names_[i]));
  }
  return given;
}

void Parameters::RefuseCount(std::string_view function, size_t count) const {
  const size_t most = names_.size();
  const size_t least = most - std::popcount(optional_);
  const std::string from =
      least == most ? "" : absl::StrCat(least, least + 1 == most ? " or " : " to ");
  Throw(ErrorKind::kType, absl::StrCat(function, " takes ", from, most,
                                       most == 1 ? " argument" : " arguments", ", not ", count));
}

}  // namespace gpuferry::server
