#pragma once

// The operands and results that commands take on the command line.

#include <functional>
#include <string>
#include <variant>

#include "client/cli/commands/commands.h"

namespace gpuferry::cli {

using Operand = std::variant<HostArray, BufferInfo>;

Input InputOf(const Operand& operand);

// True for text that is meant as numbers, not as a file or a buffer.
bool IsList(const std::string& text);

// Reads a file or @ID. A buffer must agree with the dtype in `read`.
absl::StatusOr<Operand> LoadOperand(const Shell& shell, const Client& client,
                                    const std::string& text, const ReadOptions& read);

using Producer = std::function<absl::Status(const Output&, const CallOptions&)>;

// Has `produce` write a result into a file, under a progress bar called `label`.
absl::Status WriteResult(const Shell& shell, const OutputFlags& flags, const ArraySpec& spec,
                         const char* label, const Producer& produce);

// Likewise, but the result may also go to a buffer or be printed.
absl::Status DeliverResult(const Shell& shell, const Client& client, const OutputFlags& flags,
                           const ArraySpec& spec, const char* label, const Producer& produce);

// Prints a buffer's id and leaves the buffer in the daemon.
absl::Status HandOver(const Shell& shell, Buffer buffer, const Report& report);

}  // namespace gpuferry::cli
