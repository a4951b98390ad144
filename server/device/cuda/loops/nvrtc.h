#pragma once

#include <atomic>
#include <string>

#include "absl/status/statusor.h"

namespace gpuferry::server::loops {

// Gives machine code for an architecture such as 90, or PTX if NVRTC does not know that one. It
// needs no GPU, and gives up soon after `stop` is set.
absl::StatusOr<std::string> CompileSource(const std::string& source, int architecture,
                                          const std::atomic<bool>& stop = false);

}  // namespace gpuferry::server::loops
