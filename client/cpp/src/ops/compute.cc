#include "client/cpp/src/ops/compute.h"

#include <cstring>
#include <mutex>

#include "client/cpp/src/ops/program.h"
#include "client/cpp/src/ops/transfers.h"
#include "gpuferry/client.h"
#include "gpuferry/wire/conversions.h"

namespace gpuferry {
namespace {

// What one call takes: of each of FMA's operands, and of all of an expression's together.
constexpr uint64_t kMaxUnaryFmaBytes = 512 * kKiB;
constexpr uint64_t kMaxUnaryBytes = 1 * kMiB;

// A v1::Operand that borrows the array's memory.
absl::Cord Encode(const Operand& array, Loan& loan) {
  v1::Operand proto;
  if (!array.in_buffer()) {
    proto.set_dtype(ToProto(array.spec.dtype));
    SetShape(array.spec.shape, proto);
  } else if (array.offset) {
    *proto.mutable_view() = array.view();
  } else {
    proto.set_buffer_id(array.buffer_id);
  }
  absl::Cord wire = Serialize(proto);
  if (!array.in_buffer())
    wire.Append(AsField(v1::Operand::kRawFieldNumber, loan.Lend(array.memory)));
  return wire;
}

// FMA or an expression. Without an output it reduces, unless it `creates` a buffer.
class Computation final : public Work {
 public:
  Computation(DaemonConnection& connection, CallContext& attempt, const BoundExpression& bound,
              bool creates = false)
      : Work(connection, attempt, bound.operands), bound_(bound), creates_(creates) {}

  const v1::Buffer& created() const { return created_; }

  // Combines the parts in the order of their elements, whichever came first.
  absl::StatusOr<Number> Total() const {
    std::optional<Partial> total;
    for (const auto& [first, proto] : partials_) {
      GF_ASSIGN_OR_RETURN(const Partial partial, FromProto(proto));
      total ? total->Merge(partial) : void(total = partial);
    }
    if (!total || total->count != bound_.operands.count())
      return absl::DataLossError("the daemon left out part of a reduction");
    return total->Finish();
  }

 private:
  bool FitsOneCall(const Operands& whole) const override {
    if (!bound_.plain_fma) return whole.host_bytes() <= kMaxUnaryBytes;
    return whole.host_bytes() == 0 ||
           whole.count() * whole.all[0].element_size() <= kMaxUnaryFmaBytes;
  }

  absl::Status Send(const Operands& part, uint64_t first, Call& call) override {
    Loan loan;
    absl::Cord arrays;
    if (bound_.plain_fma) {
      call.method = "FusedMultiplyAdd";
      v1::FusedMultiplyAddRequest request;
      v1::FusedMultiplyAddResponse response;
      for (int field = v1::FusedMultiplyAddRequest::kAFieldNumber;
           const Operand& array : part.inputs())
        arrays.Append(AsField(field++, Encode(array, loan)));
      return Ask(part, call, arrays, request, response);
    }
    call.method = "Evaluate";
    v1::EvaluateRequest request;
    v1::EvaluateResponse response;
    *request.mutable_expression() = bound_.expression;
    // With all of its arrays and a buffer for the result, the daemon can run any program.
    const bool whole = creates_ || (part.writes_buffer() && !part.out()->offset);
    if (!whole) *request.mutable_expected() = bound_.expected();
    for (const Operand& array : bound_.uniforms)
      (*request.mutable_arrays())[array.name].set_buffer_id(array.buffer_id);
    for (const Operand& array : part.inputs()) {
      absl::Cord entry = AsField(1, absl::Cord(array.name));  // A map's key, and then its value.
      entry.Append(AsField(2, Encode(array, loan)));
      arrays.Append(AsField(v1::EvaluateRequest::kArraysFieldNumber, std::move(entry)));
    }
    GF_RETURN_IF_ERROR(Ask(part, call, arrays, request, response));
    if (response.has_partial()) Keep(first, response.partial());
    if (!response.is_tuple()) return absl::OkStatus();
    Returned::From(daemon, response, {}).IgnoreError();  // This frees them.
    return NotOneResult();
  }

  // Adds the destination and the queued frees, makes the call and takes its result.
  template <typename Request, typename Response>
  absl::Status Ask(const Operands& part, Call& call, absl::Cord wire, Request& request,
                   Response& response) {
    if (!part.writes_buffer()) {
      request.set_result_form(creates_ ? v1::RESULT_FORM_NEW_BUFFER : v1::RESULT_FORM_RAW);
    } else if (!part.out()->offset) {
      request.set_output_buffer_id(part.out()->buffer_id);
    } else {
      *request.mutable_output_view() = part.out()->view();
      if (part.inputs().empty()) request.mutable_output_view()->mutable_spec()->clear_shape();
    }
    call.changes_buffer = creates_ || part.writes_buffer();
    GF_RETURN_IF_ERROR(daemon.keeper().CarryFrees(context.limits(), [&](const auto& ids) {
      request.mutable_free_buffer_ids()->Assign(ids.begin(), ids.end());
      wire.Append(Serialize(request));
      return daemon.carrier().Unary(context, call, wire, response);
    }));
    context.AddTiming(response.timing());
    if (creates_) created_ = response.buffer();
    const std::span out = part.out_memory();
    const std::string& raw = response.result().raw();
    if (part.has_out && raw.size() != out.size()) {
      return absl::DataLossError(
          absl::StrCat("the daemon sent ", raw.size(), " bytes instead of ", out.size()));
    }
    if (!out.empty()) std::memcpy(out.data(), raw.data(), out.size());
    return absl::OkStatus();
  }

  absl::Status Stream(const Operands& part, uint64_t first) override {
    if (bound_.plain_fma) return StreamFma(part);
    GF_ASSIGN_OR_RETURN(const auto last,
                        ItemStream(bound_, part).Run(daemon.carrier(), context, part));
    if (last.has_partial()) Keep(first, last.partial());
    return absl::OkStatus();
  }

  absl::Status StreamFma(const Operands& part) {
    using Request = v1::StreamFusedMultiplyAddRequest;
    Request request;
    v1::StreamFusedMultiplyAddHeader& header = *request.mutable_header();
    header.set_dtype(ToProto(part.all[0].spec.dtype));
    header.set_element_count(part.count());
    if (part.all[0].in_buffer()) *header.mutable_a() = part.all[0].position();
    if (part.all[1].in_buffer()) *header.mutable_b() = part.all[1].position();
    if (part.all[2].in_buffer()) *header.mutable_c() = part.all[2].position();
    if (part.writes_buffer()) *header.mutable_output() = part.out()->position();
    Exchange<Request, v1::StreamFusedMultiplyAddResponse> exchange(
        "StreamFusedMultiplyAdd", request,
        {Request::kAFieldNumber, Request::kBFieldNumber, Request::kCFieldNumber});
    return exchange.Run(daemon.carrier(), context, part).status();
  }

  void Keep(uint64_t first, const v1::Partial& partial) {
    const std::lock_guard lock(mutex_);
    partials_[first] = partial;
  }

  const BoundExpression& bound_;
  const bool creates_;
  v1::Buffer created_;
  std::mutex mutex_;
  std::map<uint64_t, v1::Partial> partials_;  // by first element
};

absl::StatusOr<std::optional<Number>> Route(Router& router, const BoundExpression& bound,
                                            const CallOptions& options) {
  return router.Run(bound.hints(), options, [&](DaemonConnection& daemon, CallContext& context) {
    return Compute(daemon, context, bound);
  });
}

// Each attempt has a result of its own, which a failure frees.
absl::StatusOr<Buffer> RouteToBuffer(Router& router, const BoundExpression& bound,
                                     const CallOptions& options) {
  RoutingHints hints = bound.hints();
  hints.home = true;
  const auto attempt = [&](DaemonConnection& daemon,
                           CallContext& context) -> absl::StatusOr<Buffer> {
    if (hints.total_bytes < kMinSharedBytes && !daemon.PrefersRing(hints.total_bytes)) {
      return daemon.WithRoom(MemoryKind::kDevice, options, [&]() -> absl::StatusOr<Buffer> {
        Computation work(daemon, context, bound, /*creates=*/true);
        GF_RETURN_IF_ERROR(
            bound.IfUnderstood(daemon, options, [&] { return work.RunInOneCall(); }));
        return daemon.Own(work.created());
      });
    }
    GF_ASSIGN_OR_RETURN(const ResultType type, bound.Check(daemon, options));
    if (type.reduces) {
      GF_ASSIGN_OR_RETURN(const std::optional<Number> number, Compute(daemon, context, bound));
      const CallOptions limits = context.limits();
      CallContext unreported(limits);
      return UploadNew(daemon, unreported, {type.spec, Operand::Bytes(number->bytes()).memory},
                       MemoryKind::kDevice);
    }
    GF_ASSIGN_OR_RETURN(Buffer result,
                        daemon.CreateResult({type.spec.dtype, bound.operands.shape()}, options));
    BoundExpression into = bound;
    GF_RETURN_IF_ERROR(into.SetOutput(result));
    GF_RETURN_IF_ERROR(Compute(daemon, context, into).status());
    return result;
  };
  return router.Run(hints, options, attempt);
}

}  // namespace

absl::StatusOr<std::optional<Number>> Compute(DaemonConnection& daemon, CallContext& context,
                                              const BoundExpression& bound) {
  Computation work(daemon, context, bound);
  GF_RETURN_IF_ERROR(bound.IfUnderstood(daemon, context.limits(), [&] { return work.Run(); }));
  if (bound.operands.has_out) return std::nullopt;
  return work.Total();
}

Exchange<v1::StreamEvaluateRequest, v1::StreamEvaluateResponse> ItemStream(
    const BoundExpression& bound, const Operands& part) {
  v1::StreamEvaluateRequest request;
  v1::StreamEvaluateHeader& header = *request.mutable_header();
  *header.mutable_expression() = bound.expression;
  *header.mutable_expected() = bound.expected();
  for (const Operand& array : part.inputs()) {
    if (array.in_buffer()) {
      *(*header.mutable_resident())[array.name].mutable_view() = array.view();
    } else {
      v1::StreamedArray& streamed = *header.add_streamed();
      streamed.set_name(array.name);
      streamed.set_dtype(ToProto(array.spec.dtype));
    }
  }
  for (const Operand& array : bound.uniforms)
    (*header.mutable_resident())[array.name].set_buffer_id(array.buffer_id);
  if (part.writes_buffer()) *header.mutable_output() = part.out()->view();
  return {"StreamEvaluate", std::move(request), {v1::StreamEvaluateRequest::kDataFieldNumber}};
}

absl::Status Client::FusedMultiplyAdd(const Input& a, const Input& b, const Input& c,
                                      const Output& out, const CallOptions& options) const {
  GF_ASSIGN_OR_RETURN(BoundExpression bound, BoundExpression::BindFma(a, b, c));
  if (bound.plain_fma) GF_RETURN_IF_ERROR(CheckFmaOperand(a.spec, "the output", out.spec));
  GF_RETURN_IF_ERROR(bound.SetOutput(out));
  return Route(*router_, bound, options).status();
}

absl::StatusOr<Buffer> Client::FusedMultiplyAddToBuffer(const Input& a, const Input& b,
                                                        const Input& c,
                                                        const CallOptions& options) const {
  GF_ASSIGN_OR_RETURN(const BoundExpression bound, BoundExpression::BindFma(a, b, c));
  return RouteToBuffer(*router_, bound, options);
}

absl::Status Client::Evaluate(const std::string& expression, const Arguments& arguments,
                              const Output& out, const CallOptions& options) const {
  auto bound = BoundExpression::Bind(expression, arguments);
  absl::Status streamed = bound.ok() ? bound->SetOutput(out) : bound.status();
  if (streamed.ok()) streamed = Route(*router_, *bound, options).status();
  if (!NeedsWholeArrays(streamed)) return streamed;
  return WholeProgram{*router_, expression, arguments, options, streamed}.Into(out);
}

absl::StatusOr<Buffer> Client::EvaluateToBuffer(const std::string& expression,
                                                const Arguments& arguments,
                                                const CallOptions& options) const {
  const auto bound = BoundExpression::Bind(expression, arguments);
  auto streamed = bound.ok() ? RouteToBuffer(*router_, *bound, options) : bound.status();
  if (!NeedsWholeArrays(streamed.status())) return streamed;
  return WholeProgram{*router_, expression, arguments, options, streamed.status()}.ToBuffer();
}

absl::StatusOr<Number> Client::Reduce(const std::string& expression, const Arguments& arguments,
                                      const CallOptions& options) const {
  const auto bound = BoundExpression::Bind(expression, arguments);
  const auto streamed = bound.ok() ? Route(*router_, *bound, options) : bound.status();
  if (streamed.ok()) return **streamed;
  if (!NeedsWholeArrays(streamed.status())) return streamed.status();
  return WholeProgram{*router_, expression, arguments, options, streamed.status()}.ToNumber();
}

absl::StatusOr<ResultType> Client::CheckExpression(const std::string& expression,
                                                   const Arguments& arguments,
                                                   const CallOptions& options) const {
  GF_ASSIGN_OR_RETURN(const BoundExpression bound, BoundExpression::Bind(expression, arguments));
  return router_->Run({}, options, [&](DaemonConnection& daemon, CallContext&) {
    return bound.Check(daemon, options);
  });
}

}  // namespace gpuferry
