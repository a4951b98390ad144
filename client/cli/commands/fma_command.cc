#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

#include "client/cli/commands/commands.h"
#include "client/cli/commands/destination.h"
#include "client/cli/commands/operands.h"
#include "client/cli/io/numbers.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

absl::Status ForEachOperand(const std::function<absl::Status(size_t)>& step) {
  for (size_t i = 0; i < kFmaOperandNames.size(); ++i)
    GF_RETURN_IF_ERROR(Annotate(step(i), absl::StrCat("operand ", kFmaOperandNames[i])));
  return absl::OkStatus();
}

}  // namespace

absl::Status RunFma(const Shell& shell, const FmaFlags& flags) {
  if (flags.read.dtype) GF_RETURN_IF_ERROR(CheckFmaDtype(*flags.read.dtype));
  GF_ASSIGN_OR_RETURN(const Client client, shell.Connect());

  // Lists are converted last, because they take the dtype of the others.
  std::array<Operand, 3> operands;
  std::array<std::optional<ListText>, 3> lists;
  std::optional<Dtype> dtype = flags.read.dtype;
  const auto load = [&](size_t i) -> absl::Status {
    if (IsList(flags.operands[i])) {
      GF_ASSIGN_OR_RETURN(lists[i], ListText::Parse(flags.operands[i]));
      if (!dtype && lists[i]->dtype == Dtype::kFloat32) dtype = Dtype::kFloat32;
      return absl::OkStatus();
    }
    GF_ASSIGN_OR_RETURN(operands[i], LoadOperand(shell, client, flags.operands[i], flags.read));
    dtype = InputOf(operands[i]).spec.dtype;
    return CheckFmaDtype(*dtype);
  };
  const auto convert = [&](size_t i) -> absl::Status {
    if (!lists[i]) return absl::OkStatus();
    const Dtype common = dtype.value_or(Dtype::kFloat64);
    if (!flags.read.dtype && lists[i]->dtype && IsFloat(*lists[i]->dtype) &&
        lists[i]->dtype != common) {
      return absl::InvalidArgumentError(absl::StrCat("it is ", NameOf(*lists[i]->dtype), ", not ",
                                                     NameOf(common), "; choose with --dtype"));
    }
    if (!flags.read.dtype) GF_RETURN_IF_ERROR(CheckIntegersFit(*lists[i], common));
    GF_ASSIGN_OR_RETURN(operands[i], ToArray(*lists[i], common));
    return absl::OkStatus();
  };
  GF_RETURN_IF_ERROR(ForEachOperand(load));
  // Three lone numbers give a list of one.
  if (std::ranges::all_of(lists, [](const auto& list) { return list && list->shape.empty(); })) {
    for (std::optional<ListText>& list : lists) list->shape = {1};
  }
  GF_RETURN_IF_ERROR(ForEachOperand(convert));

  const Input a = InputOf(operands[0]);
  const Input b = InputOf(operands[1]);
  const Input c = InputOf(operands[2]);
  if (flags.output.keep) {
    return Keep(shell, "fma", [&](const CallOptions& options) {
      return client.FusedMultiplyAddToBuffer(a, b, c, options);
    });
  }
  const ArraySpec spec = (!a.spec.shape.empty() ? a : !b.spec.shape.empty() ? b : c).spec;
  GF_ASSIGN_OR_RETURN(const auto destination, Destination::Open(shell, client, flags.output, spec));
  return Deliver(shell, destination, "fma", [&](const Output& out, const CallOptions& options) {
    return client.FusedMultiplyAdd(a, b, c, out, options);
  });
}

}  // namespace gpuferry::cli
