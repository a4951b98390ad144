#pragma once

#include <memory>

#include "server/device/cuda/context.h"
#include "server/device/device.h"

namespace gpuferry::server {

// Compiles `program` and loads it onto the GPU.
absl::StatusOr<std::shared_ptr<const Kernel>> LoadExpression(CudaContext& context,
                                                             const Program& program,
                                                             int architecture);

}  // namespace gpuferry::server
