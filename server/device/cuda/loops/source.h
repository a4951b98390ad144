#pragma once

#include <string>

#include "server/device/cuda/loops/arrangement.h"

namespace gpuferry::server::loops {

inline constexpr char kKernelName[] = "gpuferry_loop";

// A Body for kernel/skeletons.h, and a kernel around it. Every piece is a fixed word or a number.
std::string GenerateSource(const LoweredLoop& loop, const Variant& variant);

}  // namespace gpuferry::server::loops
