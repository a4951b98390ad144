#include <algorithm>
#include <deque>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

#include "client/cli/eval_each.h"
#include "client/cli/numbers.h"
#include "client/cli/operands.h"
#include "gpuferry/status_macros.h"
#include "gpuferry/text.h"

namespace gpuferry::cli {
namespace {

// Adds the expression, and a mark under the column that the error names.
absl::Status PointAt(const absl::Status& status, std::string expression) {
  const std::string message(status.message());
  const size_t at = message.starts_with("item 0: ") ? 8 : 0;
  if (!absl::IsInvalidArgument(status) || message.compare(at, 7, "column ") != 0) return status;
  const size_t column =
      std::clamp<size_t>(std::strtoul(&message[at + 7], nullptr, 10), 1, expression.size() + 1);
  std::ranges::replace_if(expression, [](char c) { return !absl::ascii_isprint(c); }, ' ');
  const size_t start = column > 70 ? column - 50 : 0;
  return absl::InvalidArgumentError(absl::StrCat(message.substr(at), "\n  ",
                                                 expression.substr(start, 90), "\n  ",
                                                 std::string(column - 1 - start, ' '), "^"));
}

absl::Status EvaluateOnce(const Shell& shell, const Client& client, const EvalFlags& flags,
                          const Arguments& arguments) {
  GF_ASSIGN_OR_RETURN(const ResultType type,
                      client.CheckExpression(flags.expression, arguments, shell.call));
  return DeliverResult(
      shell, client, flags.output, type.spec, "eval",
      [&](const Output& out, const CallOptions& options) -> absl::Status {
        if (!type.reduces) return client.Evaluate(flags.expression, arguments, out, options);
        if (out.spec != type.spec) {
          return absl::InvalidArgumentError(absl::StrCat(
              "the result is ", type.spec.ToString(), " but the output is ", out.spec.ToString()));
        }
        GF_ASSIGN_OR_RETURN(const Number number,
                            client.Reduce(flags.expression, arguments, options));
        if (out.in_daemon)
          return client.UploadRange(
              number.bytes(), {out.buffer_id, out.spec, number.bytes().size()}, 0, shell.call);
        std::ranges::copy(number.bytes(), out.bytes.begin());
        return absl::OkStatus();
      });
}

}  // namespace

absl::Status RunEval(const Shell& shell, const EvalFlags& flags) {
  if (flags.dtype) GF_RETURN_IF_ERROR(CheckExpressionDtype("--dtype", *flags.dtype));
  GF_ASSIGN_OR_RETURN(const Client client, shell.Connect());
  std::deque<Operand> arrays;
  Arguments arguments;
  for (const std::string& word : flags.operands) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(word, absl::MaxSplits('=', 1));
    const auto& [name, text] = parts;
    if (const auto scalar = ParseScalar(text)) {
      GF_RETURN_IF_ERROR(Annotate(scalar->status(), "operand " + Quote(name)));
      arguments.emplace_back(name, **scalar);
    } else {
      auto operand =
          LoadOperand(shell, client, text, flags.dtype, flags.dtype.value_or(Dtype::kFloat64));
      GF_RETURN_IF_ERROR(Annotate(operand.status(), "operand " + Quote(name)));
      arguments.emplace_back(name, InputOf(arrays.emplace_back(*std::move(operand))));
    }
  }
  return PointAt(flags.each.empty() ? EvaluateOnce(shell, client, flags, arguments)
                                    : EvaluateEach(shell, client, flags, arguments),
                 flags.expression);
}

}  // namespace gpuferry::cli
