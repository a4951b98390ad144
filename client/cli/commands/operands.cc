#include "client/cli/commands/operands.h"

#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

#include "client/cli/io/numbers.h"
#include "client/cli/report/output.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {

Input InputOf(const Operand& operand) {
  const auto* host = std::get_if<HostArray>(&operand);
  return host != nullptr ? host->input() : Input(std::get<BufferInfo>(operand));
}

bool IsList(const std::string& text) {
  if (text.starts_with('@')) return false;
  // A plain number is never a file, but 2024_01 or "1 2" may be one.
  double number = 0;
  const bool plain = absl::SimpleAtod(text, &number) || absl::StrContains(text, ',');
  std::error_code error;
  const bool exists = std::filesystem::exists(text, error);
  if (ListText::Parse(text).ok()) return plain || !exists;
  // It is wrong either way. Choose the error that helps.
  if (exists || text == "-") return false;
  if (text.starts_with('[') || absl::StrContains(text, '\n')) return true;
  return !absl::StrContains(text, '/') &&
         (text.find_first_of(",;[") != std::string::npos ||
          text.find_first_not_of("0123456789+-.eE_* \t\u00a0\u2007\u2009\u202f\u2212") ==
              std::string::npos);
}

absl::StatusOr<ListText> ReadList(const std::string& text) {
  GF_ASSIGN_OR_RETURN(ListText list, ListText::Parse(text));
  // Scripts rely on such lists, so they cannot be refused.
  if (list.may_be_one_number) {
    Tell(absl::StrCat(Quote(text), " is read as a list of ", list.items.size(),
                      "; write one number without separators of thousands, or a list in [ ]"));
  }
  return list;
}

absl::StatusOr<Operand> LoadOperand(const Shell& shell, const Client& client,
                                    const std::string& text, const ReadOptions& read) {
  if (!text.starts_with('@')) return ReadArray(text, read);
  GF_ASSIGN_OR_RETURN(BufferInfo buffer, client.GetBuffer(text.substr(1), shell.call));
  if (read.ExpectedDtype().value_or(buffer.spec.dtype) != buffer.spec.dtype) {
    return absl::InvalidArgumentError(absl::StrCat("the buffer holds ", NameOf(buffer.spec.dtype),
                                                   ", not ", NameOf(*read.dtype)));
  }
  return buffer;
}

}  // namespace gpuferry::cli
