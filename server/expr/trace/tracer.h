#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "server/expr/trace/names.h"
#include "server/expr/trace/object.h"

namespace gpuferry::server {

inline constexpr size_t kMaxProgramBytes = 1 << 20;

// Runs the text of programs: it keeps their names, and records their arithmetic in a graph. Its
// errors have a kind and a position. For one thread.
class Tracer {
 public:
  explicit Tracer(Graph& graph) : graph_(graph) {}

  // Fails for a bad name, or past kMaxNames. An error as the value poisons the name.
  absl::Status Bind(const std::string& name, absl::StatusOr<Object> value);

  // Runs every statement, and returns the first error. A statement that fails poisons the names and
  // arrays that it would have written: using them later gives its error.
  //
  // Once the caller has gone, or from the start if `abandoned`, the statements compute nothing.
  // They still make their views, so that a write through one poisons the array behind it.
  absl::Status Run(std::string_view text, std::span<const uint32_t> labels = {},
                   bool abandoned = false);

  // Runs statements, the last of which is an expression, and gives its value. It stops at the
  // first error.
  absl::StatusOr<Object> Evaluate(std::string_view text);

  // The arrays that a value stands for: one for each item of a tuple, or else one.
  absl::StatusOr<std::vector<Tensor>> ResultsOf(const Object& value);

  void ForgetNames() { names_ = {}; }
  uint64_t statements() const { return statements_; }

 private:
  Graph& graph_;
  Names names_;
  uint64_t statements_ = 0;
};

}  // namespace gpuferry::server
