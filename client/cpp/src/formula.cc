#include "client/cpp/src/formula.h"

#include <algorithm>

#include "client/cpp/src/checks.h"
#include "client/cpp/src/local_work.h"
#include "gpuferry/text.h"
#include "gpuferry/wire.h"

namespace gpuferry {
namespace {

template <typename Byte>
v1::BufferView PartOf(const ArrayRef<Byte>& array, uint64_t first, uint64_t count) {
  v1::BufferPosition position;
  position.set_buffer_id(array.buffer_id);
  position.set_offset_bytes(first * SizeOf(array.spec.dtype));
  return MakeView(position, array.spec.dtype, count);
}

// Protobuf's strings must be UTF-8, and the language is ASCII anyway.
size_t FindNonAscii(const std::string& text) {
  return std::ranges::find_if(text, [](char c) { return (c & 0x80) != 0; }) - text.begin();
}

}  // namespace

absl::StatusOr<Formula> Formula::Bind(const std::string& text, const Arguments& arguments) {
  if (const size_t at = FindNonAscii(text); at < text.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("column ", at + 1, ": this character is not ASCII"));
  }
  Formula formula;
  formula.expression.set_text(text);
  GF_RETURN_IF_ERROR(formula.Add(arguments));
  return formula;
}

absl::Status Formula::Add(const Arguments& arguments) {
  for (const auto& [name, value] : arguments) {
    if (FindNonAscii(name) < name.size())
      return absl::InvalidArgumentError(Quote(name) + " is not ASCII");
    if (expression.scalars().contains(name) ||
        std::ranges::count(arrays, name, [](const Array& array) { return *array.name; }) > 0) {
      return absl::InvalidArgumentError(Quote(name) + " is given twice");
    }
    if (const auto* scalar = std::get_if<Scalar>(&value)) {
      (*expression.mutable_scalars())[name] = ToProto(*scalar);
      continue;
    }
    const auto& input = std::get<Input>(value);
    GF_RETURN_IF_ERROR(CheckedSize(Quote(name).c_str(), input).status());
    if (arrays.empty()) shape = input.spec.shape;
    arrays.push_back({&name, &input});
    GF_RETURN_IF_ERROR(CheckSameShape(*arrays[0].name, shape, name, input.spec.shape));
  }
  return absl::OkStatus();
}

absl::Status Formula::SetOutput(const Output& array) {
  GF_RETURN_IF_ERROR(CheckedSize("the output", array).status());
  GF_RETURN_IF_ERROR(CheckSameShape("the result", shape, "the output", array.spec.shape));
  for (const auto& [name, input] : arrays) {
    if (OverlapInPart(input->bytes, array.bytes))
      return absl::InvalidArgumentError("the output overlaps part of " + Quote(*name));
  }
  out = &array;
  return absl::OkStatus();
}

Needs Formula::needs() const {
  Needs all;
  for (const Array& array : arrays) all.Read(*array.input);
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
  if (out != nullptr && out->in_daemon) *header.mutable_output() = PartOf(*out, first, count);
  return header;
}

absl::StatusOr<ResultType> CheckFormula(Session& session, const Formula& formula,
                                        const CallOptions& options) {
  v1::CheckExpressionRequest request;
  *request.mutable_expression() = formula.expression;
  for (const auto& [name, input] : formula.arrays)
    (*request.mutable_arrays())[*name] = ToProto(input->spec.dtype);
  GF_ASSIGN_OR_RETURN(const auto response, session.Unary<v1::CheckExpressionResponse>(
                                               "CheckExpression", request, options));
  GF_ASSIGN_OR_RETURN(const Dtype dtype, FromProto(response.dtype()));
  const bool reduces = response.reduction() != v1::REDUCTION_UNSPECIFIED;
  return ResultType{{dtype, reduces ? Shape() : formula.shape}, reduces};
}

}  // namespace gpuferry
