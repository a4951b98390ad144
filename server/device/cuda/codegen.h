#pragma once

#include <string>

#include "absl/status/statusor.h"

#include "server/expr/program.h"

namespace gpuferry::server {

inline constexpr char kKernelName[] = "Evaluate";

// The elements that one thread takes at a time.
size_t VectorWidth(const Program& program);

// Machine code for `architecture`, such as 90; or PTX, if that is newer than NVRTC. Needs no GPU.
absl::StatusOr<std::string> CompileProgram(const Program& program, int architecture);

}  // namespace gpuferry::server
