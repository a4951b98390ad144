#include <array>

#include "absl/strings/str_cat.h"

#include "client/cli/commands.h"
#include "client/cli/operands.h"
#include "gpuferry/status_macros.h"
#include "gpuferry/text.h"

namespace gpuferry::cli {

absl::Status RunFma(const Shell& shell, const FmaFlags& flags) {
  if (flags.dtype) GF_RETURN_IF_ERROR(CheckFmaDtype(*flags.dtype));
  GF_ASSIGN_OR_RETURN(const Client client, shell.Connect());

  // Lists come last, because they follow the files and buffers.
  std::array<Operand, 3> operands;
  ArraySpec model = {flags.dtype.value_or(Dtype::kFloat64), {1}};
  for (const bool lists : {false, true}) {
    for (size_t i = 0; i < operands.size(); ++i) {
      if (IsList(flags.operands[i]) != lists) continue;
      auto operand = LoadOperand(shell, client, flags.operands[i], flags.dtype, model.dtype);
      GF_RETURN_IF_ERROR(Annotate(operand.status(), absl::StrCat("operand ", kFmaOperandNames[i])));
      operands[i] = *std::move(operand);
      if (!lists) {
        model = InputOf(operands[i]).spec;
        GF_RETURN_IF_ERROR(CheckFmaDtype(model.dtype));
      } else if (Shape& shape = std::get<HostArray>(operands[i]).spec.shape;
                 model.shape.empty() && shape == Shape{1}) {
        shape.clear();
      }
    }
  }

  const Input a = InputOf(operands[0]);
  const Input b = InputOf(operands[1]);
  const Input c = InputOf(operands[2]);
  GF_RETURN_IF_ERROR(CheckFmaOperand(a.spec, "b", b.spec));
  GF_RETURN_IF_ERROR(CheckFmaOperand(a.spec, "c", c.spec));
  return DeliverResult(shell, client, flags.output, a.spec, "fma",
                       [&](const Output& out, const CallOptions& options) {
                         return client.FusedMultiplyAdd(a, b, c, out, options);
                       });
}

}  // namespace gpuferry::cli
