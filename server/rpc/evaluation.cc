#include "server/rpc/evaluation.h"

#include "absl/strings/str_cat.h"

#include "gpuferry/status_macros.h"
#include "gpuferry/text.h"
#include "gpuferry/wire.h"

namespace gpuferry::server {

absl::StatusOr<Checked> CheckExpression(const v1::Expression& expression, Scope scope,
                                        const v1::Expectation* expected) {
  for (const auto& [name, proto] : expression.scalars()) {
    const absl::StatusOr<Scalar> scalar = FromProto(proto);
    if (!scalar.ok()) return Annotate(scalar.status(), Quote(name));
    scope.scalars.emplace(name, *scalar);
  }
  GF_ASSIGN_OR_RETURN(Checked checked, Check(expression.text(), scope));
  if (expected == nullptr) return checked;
  const Program& program = checked.program;
  if (expected->reduces() != (program.reduction != Reduction::kNone)) {
    return absl::InvalidArgumentError(
        expected->reduces()
            ? "a reduction was expected; end the expression in sum, mean, min or max"
            : "the expression ends in a reduction, but an array was expected");
  }
  if (expected->dtype() == v1::DTYPE_UNSPECIFIED) return checked;
  GF_ASSIGN_OR_RETURN(const Dtype dtype, FromProto(expected->dtype()));
  if (dtype == program.dtype) return checked;
  return absl::InvalidArgumentError(absl::StrCat("the result is ", NameOf(program.dtype),
                                                 " but the output is ", NameOf(dtype),
                                                 "; cast the result"));
}

}  // namespace gpuferry::server
