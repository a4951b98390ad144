#pragma once

// The operands that commands take on the command line.

#include <string>
#include <variant>

#include "client/cli/commands/commands.h"
#include "client/cli/io/list_text.h"

namespace gpuferry::cli {

using Operand = std::variant<HostArray, BufferInfo>;

Input InputOf(const Operand& operand);

// True for text that is meant as numbers, not as a file or a buffer.
bool IsList(const std::string& text);

// Adds a note if the text may have been meant otherwise.
absl::StatusOr<ListText> ReadList(const std::string& text);

// Reads a file or @ID. A buffer must agree with the dtype in `read`.
absl::StatusOr<Operand> LoadOperand(const Shell& shell, const Client& client,
                                    const std::string& text, const ReadOptions& read);

}  // namespace gpuferry::cli
