#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace gpuferry::server {

// The exception that NumPy would raise. The values are those of gpuferry.v1.ErrorKind.
enum class ErrorKind { kOther, kValue, kType, kIndex, kAxis, kOverflow, kLinAlg, kName, kSyntax };

// INVALID_ARGUMENT, with the kind attached.
absl::Status MakeError(ErrorKind kind, const std::string& message);
ErrorKind KindOf(const absl::Status& status);

// A place in a session's text. Each number counts from 1.
struct Position {
  uint64_t statement = 0;  // among all of the session's
  uint32_t line = 0;       // in the text that brought it
  uint32_t column = 0;     // in characters, from the start of the line
  uint64_t label = 0;      // the client's own for the statement
};

// Attaches the position, unless the error has one already. The message stays as it is.
absl::Status At(const Position& position, absl::Status status);
// Its statement is 0 if the error has none.
Position PositionOf(const absl::Status& status);

// Lets the language's functions be written as formulas. It ends the statement, and never leaves
// the Tracer.
struct ProgramError : std::runtime_error {
  explicit ProgramError(absl::Status why)
      : std::runtime_error(std::string(why.message())), status(std::move(why)) {}
  absl::Status status;
};

[[noreturn]] inline void Throw(ErrorKind kind, const std::string& message) {
  throw ProgramError(MakeError(kind, message));
}

template <typename T>
T OrThrow(absl::StatusOr<T> value) {
  if (!value.ok()) throw ProgramError(value.status());
  return *std::move(value);
}

}  // namespace gpuferry::server
