#include "server/rpc/auth/limits_file.h"

#include <array>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"

#include "server/rpc/auth/word_lines.h"

namespace gpuferry::server {
namespace {

absl::StatusOr<uint64_t> ParseCount(std::string_view text) {
  if (uint64_t count = 0; absl::SimpleAtoi(text, &count) && count >= 1 && count <= 65536)
    return count;
  return absl::InvalidArgumentError(Quote(text) + " is not a number from 1 to 65536");
}

struct Setting {
  std::string_view name;
  uint64_t Quota::* field;
  absl::StatusOr<uint64_t> (*parse)(std::string_view);
};

constexpr std::array<Setting, 4> kSettings = {
    {{"memory-limit", &Quota::memory_bytes, ParseBytes},
     {"host-memory-limit", &Quota::host_memory_bytes, ParseBytes},
     {"max-buffers", &Quota::buffers, ParseCount},
     {"max-calls", &Quota::calls, ParseCount}}};

bool HasEquals(std::string_view word) { return absl::StrContains(word, '='); }

// Each setting goes on up to the next, so that "16 GiB" is one value.
absl::StatusOr<Quota> ParseSettings(Words words, Quota quota) {
  std::set<const Setting*> seen;
  for (auto word = words.begin(); word != words.end();) {
    const auto next = std::find_if(word + 1, words.end(), HasEquals);
    const std::pair<std::string, std::string> parts = absl::StrSplit(
        absl::StrJoin(std::exchange(word, next), next, " "), absl::MaxSplits('=', 1));
    const auto* setting = std::ranges::find(kSettings, parts.first, &Setting::name);
    if (setting == kSettings.end()) {
      return absl::InvalidArgumentError(
          Quote(parts.first) + " is not memory-limit, host-memory-limit, max-buffers or max-calls");
    }
    if (!seen.insert(setting).second)
      return absl::InvalidArgumentError(parts.first + " is given twice");
    const std::string_view text = absl::StripAsciiWhitespace(parts.second);
    const absl::StatusOr<uint64_t> value = text == "none" ? Quota::kNone : setting->parse(text);
    GF_RETURN_IF_ERROR(Annotate(value.status(), parts.first));
    quota.*setting->field = *value;
  }
  return quota;
}

}  // namespace

absl::StatusOr<QuotasByName> ParseLimits(std::string_view text, const Quota& usual) {
  QuotasByName quotas;
  GF_RETURN_IF_ERROR(ForEachLine(text, [&](Words words) -> absl::Status {
    // A certificate's name may have spaces. The message quotes nothing: this may be a token file.
    const auto first = std::find_if(words.begin() + 1, words.end(), HasEquals);
    if (first == words.end() || first->starts_with('=')) {
      return absl::InvalidArgumentError(
          "write a name and then its limits, as in: alice memory-limit=16GiB max-calls=8");
    }
    GF_ASSIGN_OR_RETURN(const Quota quota, ParseSettings({first, words.end()}, usual));
    const std::string name = absl::StrJoin(words.begin(), first, " ");
    if (!IsUtf8(name)) return absl::InvalidArgumentError("the name is not in UTF-8");
    if (quotas.emplace(name, quota).second) return absl::OkStatus();
    return absl::InvalidArgumentError("an earlier line has the name " + Quote(name));
  }));
  return quotas;
}

}  // namespace gpuferry::server
