#pragma once

#include <memory>

#include "server/device/cpu/primitives/stepped_work.h"
#include "server/device/primitives.h"

namespace gpuferry::server::on_cpu {

// Combines each element with the total before it, in order.
std::unique_ptr<SteppedWork> PrepareScan(const Scan& scan, const RoutineCall& call);

}  // namespace gpuferry::server::on_cpu
