#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"

#include "server/expr/trace/object.h"

namespace gpuferry::server {

inline constexpr size_t kMaxNames = 65536;
inline constexpr size_t kMaxNameBytes = 64;
// Of the tuples and lists that all names hold, and of those that one statement makes or copies.
inline constexpr size_t kMaxItems = 1 << 18;

absl::Status CheckName(std::string_view name);

// The items within an object, as they count against kMaxItems. Throws if they nest too deeply.
size_t CountItems(const Object& object);

// A session's names. One whose statement failed is poisoned: it holds that error.
class Names {
 public:
  // Null if there is none. It is valid until the next change.
  const absl::StatusOr<Object>* Find(std::string_view name) const {
    const auto found = entries_.find(name);
    return found == entries_.end() ? nullptr : &found->second;
  }

  // Throws for a bad name, or past a limit.
  void Set(std::string_view name, Object value);
  // Does nothing if the name could not be set either.
  void Poison(std::string_view name, const absl::Status& why);
  // False if there is none.
  bool Erase(std::string_view name);

 private:
  absl::flat_hash_map<std::string, absl::StatusOr<Object>> entries_;
  size_t items_ = 0;
};

}  // namespace gpuferry::server
