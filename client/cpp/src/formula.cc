#include "client/cpp/src/formula.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"

#include "client/cpp/src/checks.h"
#include "client/cpp/src/local_work.h"
#include "gpuferry/base/text.h"
#include "gpuferry/wire/conversions.h"

namespace gpuferry {
namespace {

template <typename Byte>
v1::BufferView PartOf(const ArrayRef<Byte>& array, uint64_t first, uint64_t count) {
  v1::BufferPosition position;
  position.set_buffer_id(array.buffer_id);
  position.set_offset_bytes(first * SizeOf(array.spec.dtype));
  return MakeView(position, array.spec.dtype, count);
}

v1::Scalar ScalarOf(const Argument& argument) {
  v1::Scalar scalar = ToProto(std::get<Scalar>(argument.value));
  if (!argument.digits.empty()) scalar.set_big_int_value(argument.digits);
  if (argument.dtype) scalar.set_dtype(ToProto(*argument.dtype));
  return scalar;
}

// Whether a daemon of revision 0 may have refused `text` for what came later.
bool LooksNewer(const std::string& text, const absl::Status& refusal) {
  const auto in_text = [&](const char* sign) {
    return absl::StrContains(absl::AsciiStrToLower(text), sign);
  };
  return std::ranges::any_of(
             std::array{"<<", ">>", "**", "0x", "0o", "0b", "_", "round", "pow", "int"}, in_text) ||
         !std::ranges::all_of(text, absl::ascii_isascii) ||
         absl::StrContains(refusal.message(), "expressions take") ||
         absl::StrContains(refusal.message(), "does not fit int64");
}

}  // namespace

Argument::Argument(std::string its_name, const Number& number)
    : name(std::move(its_name)), dtype(number.dtype()) {
  if (IsFloat(*dtype)) {
    value = Scalar(number.AsDouble());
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

absl::StatusOr<Formula> Formula::Bind(const std::string& text, const Arguments& arguments) {
  if (!IsUtf8(text)) return absl::InvalidArgumentError("the expression is not UTF-8");
  Formula formula;
  formula.expression.set_text(text);
  GF_RETURN_IF_ERROR(formula.Add(arguments));
  return formula;
}

absl::Status Formula::Add(const Arguments& arguments) {
  for (const Argument& argument : arguments) {
    const std::string& name = argument.name;
    for (const std::string& text : {name, argument.digits}) {
      if (!IsUtf8(text)) return absl::InvalidArgumentError(Quote(text) + " is not UTF-8");
    }
    const auto same = [&](const Array& array) { return *array.name == name; };
    if (expression.scalars().contains(name) || std::ranges::any_of(arrays, same) ||
        std::ranges::any_of(uniforms, same)) {
      return absl::InvalidArgumentError(Quote(name) + " is given twice");
    }
    if (const auto* input = std::get_if<Input>(&argument.value)) {
      GF_RETURN_IF_ERROR(CheckedSize(Quote(name).c_str(), *input).status());
      if (shape.empty()) shape = input->spec.shape;
      arrays.push_back({&name, input});
    } else {
      (*expression.mutable_scalars())[name] = ScalarOf(argument);
    }
  }
  if (!shape.empty()) GF_RETURN_IF_ERROR(Broadcast());
  for (const auto& [name, input] : arrays)
    GF_RETURN_IF_ERROR(CheckSameShape(*arrays[0].name, shape, *name, input->spec.shape));
  return absl::OkStatus();
}

absl::Status Formula::Broadcast() {
  for (const Array& array : std::exchange(arrays, {})) {
    const auto& [name, input] = array;
    if (!input->spec.shape.empty()) {
      arrays.push_back(array);
    } else if (input->in_daemon) {
      uniforms.push_back(array);
    } else {
      GF_RETURN_IF_ERROR(CheckExpressionDtype(Quote(*name), input->spec.dtype));
      (*expression.mutable_scalars())[*name] =
          ScalarOf({*name, Number::Read(input->spec.dtype, input->bytes.data())});
    }
  }
  return absl::OkStatus();
}

absl::Status Formula::SetOutput(const Output& array) {
  GF_RETURN_IF_ERROR(CheckedSize("the output", array).status());
  GF_RETURN_IF_ERROR(CheckSameShape("the result", shape, "the output", array.spec.shape));
  for (auto& [name, input] : arrays) {
    if (OverlapInPart(input->bytes, array.bytes)) input = copies.emplace_back(CopyOf(*input)).get();
  }
  expression.set_output_dtype(ToProto(array.spec.dtype));
  out = &array;
  return absl::OkStatus();
}

absl::Status Formula::IfUnderstood(Session& session, const CallOptions& options,
                                   absl::FunctionRef<absl::Status()> call) const {
  const auto too_old = [&] {
    return "the daemon at " + session.connections().endpoint().ToString() + " is too old";
  };
  const bool newer =
      !uniforms.empty() || std::ranges::any_of(expression.scalars(), [](const auto& entry) {
        return entry.second.has_big_int_value() || entry.second.dtype() != v1::DTYPE_UNSPECIFIED;
      });
  if (newer) {
    GF_ASSIGN_OR_RETURN(const uint32_t revision, session.Revision(options));
    if (revision == 0) {
      return absl::FailedPreconditionError(
          too_old() + " for typed scalars, integers beyond int64 and 0-d arrays beside others");
    }
  }
  absl::Status status = call();
  if (!absl::IsInvalidArgument(status) || !LooksNewer(expression.text(), status) ||
      session.Revision(options).value_or(1) > 0)
    return status;
  return absl::InvalidArgumentError(
      absl::StrCat(status.message(), "; ", too_old(), " for some of today's expressions"));
}

Needs Formula::needs() const {
  Needs all;
  for (const Array& array : arrays) all.Read(*array.input);
  for (const Array& array : uniforms) all.Read(*array.input);
  if (out != nullptr) all.Write(*out);
  return all;
}

uint64_t Formula::host_bytes() const {
  uint64_t bytes = out != nullptr ? out->bytes.size() : 0;
  for (const Array& array : arrays) bytes += array.input->bytes.size();
  return bytes;
}

v1::Expectation Formula::expected() const {
  v1::Expectation expectation;
  expectation.set_reduces(out == nullptr);
  expectation.set_unsigned_partials(true);
  if (out != nullptr) expectation.set_dtype(ToProto(out->spec.dtype));
  return expectation;
}

v1::StreamEvaluateHeader Formula::Header(uint64_t first, uint64_t count) const {
  v1::StreamEvaluateHeader header;
  *header.mutable_expression() = expression;
  *header.mutable_expected() = expected();
  for (const auto& [name, input] : arrays) {
    if (input->in_daemon) {
      *(*header.mutable_resident())[*name].mutable_view() = PartOf(*input, first, count);
    } else {
      v1::StreamedArray& streamed = *header.add_streamed();
      streamed.set_name(*name);
      streamed.set_dtype(ToProto(input->spec.dtype));
    }
  }
  for (const auto& [name, input] : uniforms)
    (*header.mutable_resident())[*name].set_buffer_id(input->buffer_id);
  if (out != nullptr && out->in_daemon) *header.mutable_output() = PartOf(*out, first, count);
  return header;
}

absl::StatusOr<ResultType> CheckFormula(Session& session, const Formula& formula,
                                        const CallOptions& options) {
  v1::CheckExpressionRequest request;
  *request.mutable_expression() = formula.expression;
  for (const auto* group : {&formula.arrays, &formula.uniforms}) {
    for (const auto& [name, input] : *group)
      (*request.mutable_arrays())[*name] = ToProto(input->spec.dtype);
  }
  v1::CheckExpressionResponse response;
  GF_RETURN_IF_ERROR(formula.IfUnderstood(session, options, [&] {
    GF_ASSIGN_OR_RETURN(
        response, session.Unary<v1::CheckExpressionResponse>("CheckExpression", request, options));
    return absl::OkStatus();
  }));
  GF_ASSIGN_OR_RETURN(const Dtype dtype, FromProto(response.dtype()));
  const bool reduces = response.reduction() != v1::REDUCTION_UNSPECIFIED;
  return ResultType{{dtype, reduces ? Shape() : formula.shape}, reduces};
}

}  // namespace gpuferry
