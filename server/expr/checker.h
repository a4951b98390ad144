#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "server/expr/program.h"

namespace gpuferry::server {

// What the names in an expression can stand for.
struct Scope {
  std::map<std::string, Dtype, std::less<>> arrays;
  std::map<std::string, Scalar, std::less<>> scalars;
};

// A program, and what to run it on.
struct Checked {
  Program program;
  std::vector<std::string> inputs;  // the arrays that it uses, in its order
  std::vector<uint64_t> scalars;
};

absl::StatusOr<Checked> Check(std::string_view source, const Scope& scope);

}  // namespace gpuferry::server
