#include "client/cpp/src/ops/bound_expression.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"

#include "gpuferry/base/text.h"
#include "gpuferry/wire/conversions.h"

namespace gpuferry {
namespace {

constexpr size_t kMaxStreamedArrays = 16;
constexpr size_t kMaxTextBytes = 1 * kMiB;

bool IsZeroDimensional(const Operand& array) { return array.spec.shape.empty(); }

v1::Scalar ScalarOf(const Argument& argument) {
  v1::Scalar scalar = ToProto(std::get<Scalar>(argument.value));
  if (!argument.digits.empty()) scalar.set_big_int_value(argument.digits);
  if (argument.imaginary) {
    const double real = scalar.float_value();
    scalar.mutable_complex_value()->set_real(real);
    scalar.mutable_complex_value()->set_imag(*argument.imaginary);
  }
  if (argument.dtype) scalar.set_dtype(ToProto(*argument.dtype));
  return scalar;
}

// Whether a daemon of revision 0 may have refused `text` for what came later.
bool LooksNewer(const std::string& text, const absl::Status& refusal) {
  const auto in_text = [&](const char* sign) {
    return absl::StrContains(absl::AsciiStrToLower(text), sign);
  };
  static constexpr std::array kSigns = {"<<",  ">>",     "**",    "0x",    "0o",   "0b",
                                        "_",   "[",      "@",     "round", "pow",  "int",
                                        "arg", "cum",    "dot",   "sort",  "prod", "std",
                                        "var", "median", "range", "zeros", "ones", "shape"};
  // Any refusal but that of a name may be of today's syntax.
  return std::ranges::any_of(kSigns, in_text) ||
         (absl::StrContains(refusal.message(), "column ") &&
          !absl::StrContains(refusal.message(), "unknown ")) ||
         !std::ranges::all_of(text, absl::ascii_isascii) ||
         absl::StrContains(refusal.message(), "expressions take") ||
         absl::StrContains(refusal.message(), "does not fit int64");
}

}  // namespace

std::string TooOld(DaemonConnection& daemon) {
  return "the daemon at " + daemon.carrier().endpoint().ToString() + " is too old";
}

Argument::Argument(std::string its_name, const Number& number)
    : name(std::move(its_name)), dtype(number.dtype()) {
  if (IsFloat(*dtype)) {
    value = Scalar(number.AsDouble());
  } else if (Traits(*dtype).kind == 'c') {
    value = Scalar(number.AsDouble());
    imaginary = number.AsComplex().imag();
  } else if (dtype == Dtype::kBool) {
    value = Scalar(number.AsInteger() != 0);
  } else {
    value = Scalar(number.AsInteger());
    if (dtype == Dtype::kUint64) digits = std::to_string(static_cast<uint64_t>(number.AsInteger()));
  }
}

Argument Argument::Integer(std::string its_name, std::string its_digits) {
  int64_t small = 0;
  const bool fits = absl::SimpleAtoi(its_digits, &small);
  Argument argument(std::move(its_name), Scalar(small));
  if (!fits)
    argument.digits = its_digits.empty() ? " " : std::move(its_digits);  // never a silent 0
  return argument;
}

absl::StatusOr<BoundExpression> BoundExpression::BindWhole(const std::string& text,
                                                           const Arguments& arguments,
                                                           const Output* out) {
  if (text.size() > kMaxTextBytes)
    return absl::InvalidArgumentError("the program is longer than " + FormatBytes(kMaxTextBytes));
  if (!IsUtf8(text)) return absl::InvalidArgumentError("the expression is not UTF-8");
  BoundExpression bound;
  bound.expression.set_text(text);
  GF_RETURN_IF_ERROR(bound.Collect(arguments));
  if (out != nullptr) GF_RETURN_IF_ERROR(bound.AppendOutput(*out));
  return bound;
}

absl::StatusOr<BoundExpression> BoundExpression::Bind(const std::string& text,
                                                      const Arguments& arguments) {
  GF_ASSIGN_OR_RETURN(BoundExpression bound, BindWhole(text, arguments));
  absl::Status flat;
  for (const Operand& array : bound.operands.all)
    flat.Update(CheckExpressionDtype(Quote(array.name), array.spec.dtype));
  flat.Update(bound.Flatten());
  if (bound.operands.all.size() + bound.uniforms.size() > kMaxStreamedArrays)
    flat.Update(absl::InvalidArgumentError(
        absl::StrCat("a streamed expression takes up to ", kMaxStreamedArrays, " arrays")));
  if (!flat.ok()) return MarkWholeArrays(flat);
  return bound;
}

absl::StatusOr<BoundExpression> BoundExpression::BindFma(const Input& a, const Input& b,
                                                         const Input& c) {
  GF_ASSIGN_OR_RETURN(BoundExpression bound,
                      BindWhole("fma(a, b, c)", {{"a", a}, {"b", b}, {"c", c}}));
  GF_RETURN_IF_ERROR(bound.Flatten());
  const Operand& first = bound.operands.all[0];
  GF_RETURN_IF_ERROR(CheckFmaDtype(first.spec.dtype));
  for (const Operand& other : bound.operands.all) {
    if (other.spec.dtype == first.spec.dtype) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("dtypes differ: ", first.name, " is ", NameOf(first.spec.dtype), " but ",
                     other.name, " is ", NameOf(other.spec.dtype), "; convert them to one dtype"));
  }
  bound.plain_fma = bound.operands.all.size() == 3;
  return bound;
}

absl::Status BoundExpression::Add(const Arguments& arguments) {
  GF_RETURN_IF_ERROR(Collect(arguments));
  return Flatten();
}

absl::Status BoundExpression::Collect(const Arguments& arguments) {
  std::vector<Operand>& arrays = operands.all;
  for (const Argument& argument : arguments) {
    const std::string& name = argument.name;
    for (const std::string& text : {name, argument.digits}) {
      if (!IsUtf8(text)) return absl::InvalidArgumentError(Quote(text) + " is not UTF-8");
    }
    const auto same = [&](const Operand& array) { return array.name == name; };
    if (expression.scalars().contains(name) || std::ranges::any_of(arrays, same) ||
        std::ranges::any_of(uniforms, same)) {
      return absl::InvalidArgumentError(Quote(name) + " is given twice");
    }
    if (const auto* input = std::get_if<Input>(&argument.value)) {
      GF_ASSIGN_OR_RETURN(arrays.emplace_back(), Operand::Of(Quote(name), *input));
      arrays.back().name = name;
    } else {
      (*expression.mutable_scalars())[name] = ScalarOf(argument);
    }
  }
  return absl::OkStatus();
}

absl::Status BoundExpression::Flatten() {
  const std::vector<Operand>& arrays = operands.all;
  if (!std::ranges::all_of(arrays, IsZeroDimensional)) GF_RETURN_IF_ERROR(Broadcast());
  for (const Operand& array : arrays)
    GF_RETURN_IF_ERROR(
        CheckSameShape(arrays[0].name, arrays[0].spec.shape, array.name, array.spec.shape));
  return absl::OkStatus();
}

absl::Status BoundExpression::Broadcast() {
  for (Operand& array : std::exchange(operands.all, {})) {
    if (!IsZeroDimensional(array)) {
      operands.all.push_back(std::move(array));
    } else if (array.in_buffer()) {
      uniforms.push_back(std::move(array));
    } else {
      (*expression.mutable_scalars())[array.name] =
          ScalarOf({array.name, Number::Read(array.spec.dtype, array.memory.data())});
    }
  }
  return absl::OkStatus();
}

absl::Status BoundExpression::SetOutput(const Output& array) {
  const Shape shape = operands.shape();
  GF_RETURN_IF_ERROR(AppendOutput(array));
  return MarkWholeArrays(CheckSameShape("the result", shape, "the output", array.spec.shape));
}

absl::Status BoundExpression::AppendOutput(const Output& array) {
  GF_ASSIGN_OR_RETURN(Operand out, Operand::Of("the output", array));
  expression.set_output_dtype(ToProto(out.spec.dtype));
  operands.all.push_back(std::move(out));
  operands.has_out = true;
  return absl::OkStatus();
}

absl::Status BoundExpression::IfUnderstood(DaemonConnection& daemon, const CallOptions& options,
                                           absl::FunctionRef<absl::Status()> call) const {
  const bool newer =
      !uniforms.empty() || std::ranges::any_of(expression.scalars(), [](const auto& entry) {
        return entry.second.has_big_int_value() || entry.second.has_complex_value() ||
               entry.second.dtype() != v1::DTYPE_UNSPECIFIED;
      });
  if (newer) {
    GF_ASSIGN_OR_RETURN(const uint32_t revision, daemon.Revision(options));
    if (revision == 0) {
      return absl::FailedPreconditionError(
          TooOld(daemon) +
          " for typed or complex scalars, integers beyond int64 and 0-d arrays beside others");
    }
  }
  absl::Status status = call();
  if (!absl::IsInvalidArgument(status) || !LooksNewer(expression.text(), status) ||
      daemon.Revision(options).value_or(1) > 0)
    return status;
  return absl::InvalidArgumentError(
      absl::StrCat(status.message(), "; ", TooOld(daemon), " for some of today's expressions"));
}

RoutingHints BoundExpression::hints() const {
  RoutingHints all = operands.hints();
  for (const Operand& array : uniforms) all.buffer_ids.push_back(array.buffer_id);
  return all;
}

v1::Expectation BoundExpression::expected() const {
  v1::Expectation expectation;
  expectation.set_reduces(!operands.has_out);
  expectation.set_unsigned_partials(true);
  expectation.set_dtype(expression.output_dtype());
  return expectation;
}

absl::StatusOr<ResultType> BoundExpression::Check(DaemonConnection& daemon,
                                                  const CallOptions& options) const {
  if (plain_fma) return ResultType{operands.all[0].spec};
  v1::CheckExpressionRequest request;
  *request.mutable_expression() = expression;
  for (const auto* group : {&operands.all, &uniforms}) {
    for (const Operand& array : *group)
      (*request.mutable_arrays())[array.name] = ToProto(array.spec.dtype);
  }
  v1::CheckExpressionResponse response;
  GF_RETURN_IF_ERROR(IfUnderstood(daemon, options, [&] {
    GF_ASSIGN_OR_RETURN(response, daemon.carrier().Ask<v1::CheckExpressionResponse>(
                                      {"CheckExpression"}, request, options));
    return absl::OkStatus();
  }));
  GF_ASSIGN_OR_RETURN(const Dtype dtype, FromProto(response.dtype()));
  const bool reduces = response.reduction() != v1::REDUCTION_UNSPECIFIED;
  return ResultType{{dtype, reduces ? Shape() : operands.shape()}, reduces};
}

}  // namespace gpuferry
