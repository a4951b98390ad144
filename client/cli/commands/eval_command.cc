#include <algorithm>
#include <deque>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

#include "client/cli/commands/eval_each.h"
#include "client/cli/commands/operands.h"
#include "client/cli/io/numbers.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

// Adds the expression, and a mark under the column that the error names.
absl::Status PointAt(const absl::Status& status, std::string expression) {
  const std::string message(status.message());
  const size_t at = message.starts_with("item 0: ") ? 8 : 0;
  if (!absl::IsInvalidArgument(status) || message.compare(at, 7, "column ") != 0) return status;
  std::ranges::replace_if(expression, absl::ascii_iscntrl, ' ');
  std::vector<size_t> offsets;  // of each UTF-8 character, and of the end
  for (size_t i = 0; i <= expression.size(); ++i) {
    if ((expression[i] & 0xc0) != 0x80) offsets.push_back(i);
  }
  const size_t column =
      std::clamp<size_t>(std::strtoul(&message[at + 7], nullptr, 10), 1, offsets.size());
  const size_t start = column > 70 ? column - 50 : 0;
  expression.resize(offsets[std::min(start + 90, offsets.size() - 1)]);
  return absl::InvalidArgumentError(absl::StrCat(message.substr(at), "\n  ",
                                                 expression.substr(offsets[start]), "\n  ",
                                                 std::string(column - 1 - start, ' '), "^"));
}

absl::StatusOr<HostArray> ToTypedArray(const ListText& list, std::optional<Dtype> flag) {
  // A lone number keeps its dtype, as a NumPy scalar does beside an array.
  if (flag && !list.shape.empty()) return ToArray(list, *flag);
  const Dtype dtype = list.dtype.value_or(list.AllBools() ? Dtype::kBool : Dtype::kFloat64);
  GF_RETURN_IF_ERROR(CheckIntegersFit(list, dtype));
  return ToArray(list, dtype);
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
  if (flags.read.dtype) GF_RETURN_IF_ERROR(CheckExpressionDtype("--dtype", *flags.read.dtype));
  GF_ASSIGN_OR_RETURN(const Client client, shell.Connect());
  std::deque<Operand> arrays;
  Arguments arguments;
  const auto bind = [&](const std::string& name, const std::string& text) -> absl::Status {
    if (!IsList(text)) {
      GF_ASSIGN_OR_RETURN(arrays.emplace_back(), LoadOperand(shell, client, text, flags.read));
    } else {
      GF_ASSIGN_OR_RETURN(const ListText list, ListText::Parse(text));
      if (list.shape.empty() && !list.dtype) {
        GF_ASSIGN_OR_RETURN(Argument scalar, ToScalar(name, list.items[0]));
        arguments.push_back(std::move(scalar));
        return absl::OkStatus();
      }
      GF_ASSIGN_OR_RETURN(arrays.emplace_back(), ToTypedArray(list, flags.read.dtype));
    }
    arguments.emplace_back(name, InputOf(arrays.back()));
    return absl::OkStatus();
  };
  for (const std::string& word : flags.operands) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(word, absl::MaxSplits('=', 1));
    const auto& [name, text] = parts;
    GF_RETURN_IF_ERROR(Annotate(bind(name, text), "operand " + Quote(name)));
  }
  return PointAt(flags.each.empty() ? EvaluateOnce(shell, client, flags, arguments)
                                    : EvaluateEach(shell, client, flags, arguments),
                 flags.expression);
}

}  // namespace gpuferry::cli
