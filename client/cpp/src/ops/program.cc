#include "client/cpp/src/ops/program.h"

#include "gpuferry/client.h"

namespace gpuferry {
namespace {

// If the output is a buffer, the daemon writes it and there are no results.
absl::StatusOr<Results<Returned>> Ask(DaemonConnection& daemon, CallContext& context,
                                      const BoundExpression& bound, bool keep,
                                      const CallOptions& options) {
  v1::EvaluateRequest request;
  *request.mutable_expression() = bound.expression;
  request.set_explain(options.plan != nullptr);
  request.set_result_form(keep ? v1::RESULT_FORM_NEW_BUFFER : Returned::FormFor(daemon));
  const bool writes_buffer = bound.operands.writes_buffer();
  if (writes_buffer) request.set_output_buffer_id(bound.operands.out()->buffer_id);
  GF_ASSIGN_OR_RETURN(const std::vector<Buffer> uploads,
                      Stage(daemon, context, bound.operands.inputs(), *request.mutable_arrays()));
  Call call = {.method = "Evaluate", .changes_buffer = keep || writes_buffer, .spin = kLongSpin};
  v1::EvaluateResponse response;
  GF_RETURN_IF_ERROR(daemon.keeper().CarryFrees(options, [&](const auto& ids) {
    request.mutable_free_buffer_ids()->Assign(ids.begin(), ids.end());
    return daemon.carrier().Unary(context, call, Serialize(request), response);
  }));
  context.AddTiming(response.timing());
  if (!response.is_tuple() && !writes_buffer) {
    response.add_results()->Swap(response.mutable_result());
    if (response.has_buffer()) response.add_buffers()->Swap(response.mutable_buffer());
  }
  return Returned::From(daemon, response, options);
}

// Gives what `take` makes of the results. To `keep` them is to ask for buffers.
template <typename Take>
auto Run(const WholeProgram& program, bool keep, const Output* out, Take take) {
  using Outcome = std::invoke_result_t<Take, DaemonConnection&, CallContext&, Results<Returned>>;
  auto bound = BoundExpression::BindWhole(program.text, program.arguments, out);
  if (!bound.ok()) return Outcome(bound.status());
  RoutingHints hints = bound->hints();
  hints.home = keep;
  const CallOptions& options = program.options;
  return program.router.Run(hints, options, [&](auto& daemon, CallContext& context) -> Outcome {
    GF_RETURN_IF_ERROR(CheckRunsPrograms(daemon, options, program.why));
    GF_ASSIGN_OR_RETURN(Results<Returned> results, Ask(daemon, context, *bound, keep, options));
    return take(daemon, context, std::move(results));
  });
}

absl::StatusOr<Results<Buffer>> RunToBuffers(const WholeProgram& program) {
  return Run(program, /*keep=*/true, nullptr, [](auto&, auto&, Results<Returned> results) {
    return absl::StatusOr<Results<Buffer>>(ToBuffers(std::move(results)));
  });
}

}  // namespace

absl::Status WholeProgram::Into(const Output& out) const {
  const auto take = [&](auto& daemon, auto& context, const Results<Returned>& results) {
    if (out.in_daemon) return absl::OkStatus();
    if (results.is_tuple) return NotOneResult();
    const Returned& result = results.arrays[0];
    if (result.spec == out.spec) return result.Read(daemon, context, out.bytes);
    return absl::InvalidArgumentError(absl::StrCat("the result is ", result.spec.ToString(),
                                                   " but the output is ", out.spec.ToString()));
  };
  return Run(*this, /*keep=*/false, &out, take);
}

absl::StatusOr<Buffer> WholeProgram::ToBuffer() const {
  GF_ASSIGN_OR_RETURN(Results<Buffer> results, RunToBuffers(*this));
  if (results.is_tuple) return NotOneResult();
  return std::move(results.arrays[0]);
}

absl::StatusOr<Number> WholeProgram::ToNumber() const {
  const auto take = [](auto& daemon, auto& context,
                       const Results<Returned>& results) -> absl::StatusOr<Number> {
    if (results.is_tuple) return NotOneResult();
    if (const ArraySpec& spec = results.arrays[0].spec; !spec.shape.empty())
      return absl::InvalidArgumentError("a reduction was expected, but the result is " +
                                        spec.ToString());
    GF_ASSIGN_OR_RETURN(const Results<OwnedArray> host, ToHost(daemon, context, results));
    return Number::Read(host.arrays[0].spec.dtype, host.arrays[0].bytes.data());
  };
  return Run(*this, /*keep=*/false, nullptr, take);
}

absl::StatusOr<Results<OwnedArray>> Client::EvaluateProgram(const std::string& program,
                                                            const Arguments& arguments,
                                                            const CallOptions& options) const {
  return Run({*router_, program, arguments, options}, /*keep=*/false, nullptr, ToHost);
}

absl::StatusOr<Results<Buffer>> Client::EvaluateProgramToBuffers(const std::string& program,
                                                                 const Arguments& arguments,
                                                                 const CallOptions& options) const {
  return RunToBuffers({*router_, program, arguments, options});
}

}  // namespace gpuferry
