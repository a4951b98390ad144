#pragma once

#include "client/cli/commands/commands.h"

namespace gpuferry::cli {

// Runs `eval` once for each file of `flags.each`. `fixed` has the other operands.
absl::Status EvaluateEach(const Shell& shell, const Client& client, const EvalFlags& flags,
                          Arguments fixed);

}  // namespace gpuferry::cli
