#include "server/expr/trace/names.h"

#include "absl/strings/str_cat.h"

#include "gpuferry/base/text.h"
#include "server/expr/syntax/parser.h"

namespace gpuferry::server {
namespace {

// What is larger than an Object counts as several.
size_t CountItems(const Object& object, int depth) {
  if (const auto* text = object.As<std::string>()) return text->size() / sizeof(Object);
  if (const auto* array = object.As<Array>()) return depth == 0 ? 0 : array->layout.rank() / 8;
  const auto* sequence = object.As<Sequence>();
  if (sequence == nullptr) return 0;
  if (depth == kMaxNesting)
    Throw(ErrorKind::kValue, absl::StrCat("tuples and lists nest deeper than ", kMaxNesting));
  size_t count = sequence->items.size();
  for (const Object& item : sequence->items) count += CountItems(item, depth + 1);
  return count;
}

size_t CountHeld(const absl::StatusOr<Object>& entry) {
  return entry.ok() ? CountItems(*entry, 0) : 0;
}

}  // namespace

absl::Status CheckName(std::string_view name) {
  if (name.size() <= kMaxNameBytes && IsName(name)) return absl::OkStatus();
  return MakeError(ErrorKind::kName,
                   absl::StrCat(Quote(name), " is no name; use up to ", kMaxNameBytes,
                                " bytes of letters, digits and _, with no digit first"));
}

size_t CountItems(const Object& object) { return CountItems(object, 0); }

void Names::Set(std::string_view name, Object value) {
  const auto found = entries_.find(name);
  const bool is_new = found == entries_.end();
  const size_t items = items_ + CountItems(value) - (is_new ? 0 : CountHeld(found->second));
  if (items > kMaxItems) {
    Throw(ErrorKind::kValue,
          absl::StrCat("all names together hold up to ", kMaxItems, " items of tuples and lists"));
  }
  if (is_new) {
    if (absl::Status status = CheckName(name); !status.ok()) throw ProgramError(std::move(status));
    if (entries_.size() == kMaxNames)
      Throw(ErrorKind::kValue, absl::StrCat("a session has up to ", kMaxNames, " names; del some"));
    entries_.emplace(name, std::move(value));
  } else {
    found->second = std::move(value);
  }
  items_ = items;
}

void Names::Poison(std::string_view name, const absl::Status& why) {
  Erase(name);
  if (entries_.size() < kMaxNames && CheckName(name).ok()) entries_.emplace(name, why);
}

bool Names::Erase(std::string_view name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return false;
  items_ -= CountHeld(found->second);
  entries_.erase(found);
  return true;
}

}  // namespace gpuferry::server
