#pragma once

#include <string_view>

#include "absl/status/statusor.h"

#include "server/engine/quota/accounts.h"

namespace gpuferry::server {

// Reads lines such as "alice memory-limit=16GiB max-calls=8". What a line leaves out is as in
// `usual`.
absl::StatusOr<QuotasByName> ParseLimits(std::string_view text, const Quota& usual);

}  // namespace gpuferry::server
