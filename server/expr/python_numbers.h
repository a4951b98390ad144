#pragma once

#include <optional>
#include <span>

#include "absl/status/statusor.h"

#include "server/expr/value.h"

namespace gpuferry::server {

// Python itself applies an operator to its own numbers, and its ints neither wrap nor stay ints
// under a negative power. Gives nothing where NumPy's rules have the same outcome.
absl::StatusOr<std::optional<Value>> ApplyAsPython(const Signature& signature,
                                                   std::span<const Value> args);

}  // namespace gpuferry::server
