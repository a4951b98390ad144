#include "server/rpc/handlers/compute/computation.h"

#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "gpuferry/wire/conversions.h"
#include "gpuferry/wire/metadata.h"

namespace gpuferry::server {
namespace {

absl::StatusOr<Value> WeakValueOf(const v1::Scalar& proto) {
  if (proto.has_complex_value())
    return Value::OfComplex({proto.complex_value().real(), proto.complex_value().imag()});
  if (!proto.has_big_int_value()) {
    GF_ASSIGN_OR_RETURN(const Scalar scalar, FromProto(proto));
    return Value::Of(scalar);
  }
  const std::optional<Integer> integer = Integer::Parse(proto.big_int_value(), 10);
  if (integer) return Value::Of(*integer);
  return absl::InvalidArgumentError(Quote(proto.big_int_value()) + " is no decimal integer");
}

absl::Status CheckExpected(const Program& program, const v1::Expectation& expected) {
  if (expected.reduces() != (program.reduction != Reduction::kNone)) {
    return absl::InvalidArgumentError(
        expected.reduces() ? "a reduction was expected; end the expression in sum, mean, min or max"
                           : "the expression ends in a reduction, but an array was expected");
  }
  const bool compares =
      program.reduction == Reduction::kMin || program.reduction == Reduction::kMax;
  if (compares && program.dtype == Dtype::kUint64 && !expected.unsigned_partials()) {
    return absl::InvalidArgumentError(
        "this client is too old for the min or max of uint64; upgrade it, or set "
        "`unsigned_partials`");
  }
  if (expected.dtype() == v1::DTYPE_UNSPECIFIED) return absl::OkStatus();
  GF_ASSIGN_OR_RETURN(const Dtype dtype, FromProto(expected.dtype()));
  if (dtype == program.dtype) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the result is ", NameOf(program.dtype),
                                                 " but the output is ", NameOf(dtype),
                                                 "; cast the result"));
}

}  // namespace

absl::StatusOr<Value> ValueOf(const v1::Scalar& proto) {
  GF_ASSIGN_OR_RETURN(const Value value, WeakValueOf(proto));
  if (proto.dtype() == v1::DTYPE_UNSPECIFIED) return value;
  GF_ASSIGN_OR_RETURN(const Dtype dtype, FromProto(proto.dtype()));
  if (!IsComplex(dtype) && (IsComplex(value.dtype) || (IsFloat(value.dtype) && !IsFloat(dtype))))
    return absl::InvalidArgumentError(absl::StrCat("its value is ",
                                                   IsComplex(value.dtype) ? "complex" : "a float",
                                                   " but its dtype is ", NameOf(dtype)));
  return value.As(dtype);
}

absl::Status NoteWholeArrays(CallMetadata& call, absl::Status status) {
  if (NeedsWholeArrays(status)) call.AddTrailer(kWholeArraysTrailer, "1");
  return status;
}

absl::StatusOr<Computation> Computation::Of(const v1::Expression& expression, Scope scope,
                                            const v1::Expectation* expected) {
  for (const auto& [name, proto] : expression.scalars()) {
    const absl::StatusOr<Value> value = ValueOf(proto);
    if (!value.ok()) return Annotate(value.status(), Quote(name));
    if (!scope.scalars.emplace(name, *value).second)
      return absl::InvalidArgumentError(Quote(name) + " is both an array and a scalar");
  }
  std::optional<Dtype> output;
  if (expression.output_dtype() != v1::DTYPE_UNSPECIFIED) {
    GF_ASSIGN_OR_RETURN(output, FromProto(expression.output_dtype()));
  }
  GF_ASSIGN_OR_RETURN(Checked checked, Check(expression.text(), scope, output));
  if (expected != nullptr) GF_RETURN_IF_ERROR(CheckExpected(checked.program, *expected));
  return Computation{std::move(checked)};
}

absl::StatusOr<Computation> Computation::Fma(Dtype dtype, const Scope& scope) {
  if (scope.scalars.empty())
    return Computation{{{.dtype = dtype}, {kFmaOperandNames.begin(), kFmaOperandNames.end()}},
                       true};
  GF_ASSIGN_OR_RETURN(Checked checked, Check("fma(a, b, c)", scope));
  return Computation{std::move(checked)};
}

absl::StatusOr<const Kernel*> Computation::GetKernel(Job& job) const {
  return precompiled ? job.GetKernel(FmaKernel{program.dtype}) : job.GetKernel(program);
}

}  // namespace gpuferry::server
