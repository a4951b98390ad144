#pragma once

#include <memory>

#include "absl/status/statusor.h"

#include "server/device/cpu/primitives/stepped_work.h"
#include "server/device/primitives.h"

namespace gpuferry::server::on_cpu {

// Sorts short rows by comparison, and long ones by their bytes, which can stop at any point.
absl::StatusOr<std::unique_ptr<SteppedWork>> PrepareSort(const Sort& sort, const RoutineCall& call,
                                                         Workbench& workbench);

}  // namespace gpuferry::server::on_cpu
