#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "server/expr/program.h"
#include "server/expr/value.h"

namespace gpuferry::server {

// What the names in an expression can stand for.
struct Scope {
  std::map<std::string, Dtype, std::less<>> arrays;
  std::map<std::string, Value, std::less<>> scalars;  // constants
};

// A program, and what to run it on.
struct Checked {
  Program program;
  std::vector<std::string> inputs;  // the arrays that it uses, in its order
  std::vector<uint64_t> scalars;
};

// `output` is gpuferry.v1.Expression.output_dtype.
absl::StatusOr<Checked> Check(std::string_view source, const Scope& scope,
                              std::optional<Dtype> output = {});

// True if Check's error says only that the text cannot be streamed. A Tracer may well accept it.
bool NeedsWholeArrays(const absl::Status& status);

}  // namespace gpuferry::server
