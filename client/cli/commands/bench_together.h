#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"

#include "client/cli/report/bench_report.h"
#include "gpuferry/client.h"

namespace gpuferry::cli {

// Has all `clients`' daemons make pinned copies of `size` in one direction at the same time. Gives
// each one's middle series of those that ran wholly while all the others were copying.
absl::StatusOr<std::vector<Measurement>> MeasureTogether(std::span<const Client> clients,
                                                         uint64_t size, v1::Direction direction,
                                                         uint32_t iterations,
                                                         const CallOptions& options);

}  // namespace gpuferry::cli
