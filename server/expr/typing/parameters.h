#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"

namespace gpuferry::server {

// A function's parameters, and how the arguments of a call fill them.
class Parameters {
 public:
  static constexpr int kOmitted = -1;

  // `text` is as Function::parameters describes it, and outlives this.
  explicit Parameters(std::string_view text);

  // For each parameter, which of the `count` arguments it gets. The last of those have `keywords`.
  // The parameter rest() gets only one with a keyword. Throws if they do not fit.
  absl::InlinedVector<int, 8> Match(std::string_view function, size_t count,
                                    std::span<const std::string_view> keywords) const;

  std::optional<size_t> Find(std::string_view keyword) const;
  std::span<const std::string_view> names() const { return names_; }
  bool IsOptional(size_t parameter) const { return (optional_ >> parameter & 1) != 0; }
  // The one that takes the remaining positional arguments.
  std::optional<size_t> rest() const { return rest_; }

 private:
  [[noreturn]] void RefuseCount(std::string_view function, size_t count) const;

  std::vector<std::string_view> names_;
  std::vector<std::pair<std::string_view, size_t>> keywords_;
  unsigned optional_ = 0;
  std::optional<size_t> rest_;
};

}  // namespace gpuferry::server
