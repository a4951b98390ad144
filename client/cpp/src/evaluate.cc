#include <algorithm>
#include <map>
#include <mutex>

#include "client/cpp/src/item_stream.h"
#include "client/cpp/src/local_work.h"
#include "client/cpp/src/receiver.h"
#include "gpuferry/client.h"
#include "gpuferry/wire/conversions.h"

namespace gpuferry {
namespace {

constexpr uint64_t kMaxUnaryBytes = 1 * kMiB;

// Runs one formula, in as many calls as its size and path need.
class Evaluation {
 public:
  Evaluation(Session& session, Operation& operation, const Formula& formula)
      : session_(session), operation_(operation), formula_(formula), out_(formula.out) {}

  absl::Status Run() {
    if (auto done = TryLocally(session_, operation_, AsLocalWork())) return *std::move(done);
    if (formula_.host_bytes() <= kMaxUnaryBytes) return RunUnary();
    // Stripes are cut in bytes, so take those of an array with the widest elements.
    uint64_t widest = out_ != nullptr ? SizeOf(out_->spec.dtype) : 1;
    for (const auto& array : formula_.arrays)
      widest = std::max<uint64_t>(widest, SizeOf(array.input->spec.dtype));
    const auto run = [&](uint64_t start, uint64_t length) {
      return RunStripe(start / widest, length / widest);
    };
    const uint64_t size = formula_.count() * widest;
    // The last bits of a sum depend on the cuts.
    return out_ != nullptr ? operation_.RunStripes(size, session_.max_stripes(), run)
                           : operation_.RunFixedStripes(size, session_.max_stripes(), run);
  }

  // Combines the parts in the order of their elements, whichever came first.
  absl::StatusOr<Number> Total() const {
    std::optional<Partial> total;
    for (const auto& [first, partial] : partials_)
      total ? total->Merge(partial) : void(total = partial);
    if (!total || total->count != formula_.count())
      return absl::DataLossError("the daemon left out part of a reduction");
    return total->Finish();
  }

 private:
  v1::EvaluateRequest NewRequest() const {
    v1::EvaluateRequest request;
    *request.mutable_expression() = formula_.expression;
    *request.mutable_expected() = formula_.expected();
    for (const auto& [name, input] : formula_.uniforms)
      (*request.mutable_arrays())[*name].set_buffer_id(input->buffer_id);
    return request;
  }

  absl::StatusOr<v1::EvaluateResponse> Send(const v1::EvaluateRequest& request, uint64_t first,
                                            absl::Duration spin) {
    const bool writes = request.has_output_buffer_id() || request.has_output_view();
    v1::EvaluateResponse response;
    GF_RETURN_IF_ERROR(Call(session_.connections(), operation_, "Evaluate",
                            writes ? Call::kChangesBuffer : Call::kPlain)
                           .Unary(request, response, spin));
    operation_.AddTiming(response.timing());
    if (response.has_partial()) {
      GF_ASSIGN_OR_RETURN(const Partial partial, FromProto(response.partial()));
      Keep(first, partial);
    }
    return response;
  }

  void Keep(uint64_t first, const Partial& partial) {
    const std::lock_guard lock(mutex_);
    partials_.insert_or_assign(first, partial);
  }

  LocalWork AsLocalWork() {
    LocalWork work = {.last_is_output = out_ != nullptr, .count = formula_.count()};
    for (const auto& array : formula_.arrays) work.arrays.push_back(LocalArray::Of(*array.input));
    if (out_ != nullptr) work.arrays.push_back(LocalArray::Of(*out_));
    work.request = [this](std::span<const v1::BufferPosition> positions, uint64_t first,
                          uint64_t count, absl::Duration spin) {
      v1::EvaluateRequest request = NewRequest();
      for (size_t i = 0; i < formula_.arrays.size(); ++i) {
        const auto& [name, input] = formula_.arrays[i];
        *(*request.mutable_arrays())[*name].mutable_view() =
            MakeView(positions[i], input->spec.dtype, count);
      }
      if (out_ != nullptr) {
        *request.mutable_output_view() = MakeView(positions.back(), out_->spec.dtype, count);
        if (formula_.arrays.empty()) request.mutable_output_view()->mutable_spec()->clear_shape();
      }
      return Send(request, first, spin).status();
    };
    return work;
  }

  absl::Status RunUnary() {
    v1::EvaluateRequest request = NewRequest();
    for (const auto& [name, input] : formula_.arrays) {
      v1::Operand& operand = (*request.mutable_arrays())[*name];
      if (input->in_daemon) {
        operand.set_buffer_id(input->buffer_id);
      } else {
        operand.set_dtype(ToProto(input->spec.dtype));
        SetShape(input->spec.shape, operand);
        operand.mutable_raw()->assign(reinterpret_cast<const char*>(input->bytes.data()),
                                      input->bytes.size());
      }
    }
    if (out_ != nullptr && out_->in_daemon) {
      request.set_output_buffer_id(out_->buffer_id);
    } else {
      request.set_result_form(v1::RESULT_FORM_RAW);
    }
    const uint64_t moved = formula_.host_bytes();
    GF_ASSIGN_OR_RETURN(const auto response,
                        Send(request, 0, moved == 0 ? Call::kLongSpin : Call::kShortSpin));
    if (out_ != nullptr) GF_RETURN_IF_ERROR(CopyResult(response.result().raw(), out_->bytes));
    operation_.Advance(moved);
    return absl::OkStatus();
  }

  absl::Status RunStripe(uint64_t first, uint64_t count) {
    StreamItem item(formula_, first, count);
    StreamItem* next = &item;
    return StreamItems(
        session_, operation_, formula_.Header(first, count),
        [&] { return std::exchange(next, nullptr); },
        [&] {
          if (item.partial) Keep(first, *item.partial);
        });
  }

  Session& session_;
  Operation& operation_;
  const Formula& formula_;
  const Output* const out_;
  std::mutex mutex_;
  std::map<uint64_t, Partial> partials_;  // by first element
};

}  // namespace

absl::StatusOr<std::optional<Number>> RunFormula(Session& session, Operation& operation,
                                                 const Formula& formula) {
  Evaluation evaluation(session, operation, formula);
  GF_RETURN_IF_ERROR(operation.Finish(
      formula.IfUnderstood(session, operation.limits(), [&] { return evaluation.Run(); })));
  if (formula.out != nullptr) return std::nullopt;
  return evaluation.Total();
}

absl::Status Client::Evaluate(const std::string& expression, const Arguments& arguments,
                              const Output& out, const CallOptions& options) const {
  GF_ASSIGN_OR_RETURN(Formula formula, Formula::Bind(expression, arguments));
  GF_RETURN_IF_ERROR(formula.SetOutput(out));
  return fleet_->Run(formula.needs(), options, [&](const auto& session, Operation& operation) {
    return RunFormula(*session, operation, formula).status();
  });
}

absl::StatusOr<Number> Client::Reduce(const std::string& expression, const Arguments& arguments,
                                      const CallOptions& options) const {
  GF_ASSIGN_OR_RETURN(const Formula formula, Formula::Bind(expression, arguments));
  std::optional<Number> number;
  GF_RETURN_IF_ERROR(
      fleet_->Run(formula.needs(), options, [&](const auto& session, Operation& operation) {
        GF_ASSIGN_OR_RETURN(number, RunFormula(*session, operation, formula));
        return absl::OkStatus();
      }));
  return *number;
}

absl::StatusOr<ResultType> Client::CheckExpression(const std::string& expression,
                                                   const Arguments& arguments,
                                                   const CallOptions& options) const {
  GF_ASSIGN_OR_RETURN(const Formula formula, Formula::Bind(expression, arguments));
  ResultType type;
  GF_RETURN_IF_ERROR(fleet_->Run({}, options, [&](const auto& session, Operation&) {
    GF_ASSIGN_OR_RETURN(type, CheckFormula(*session, formula, options));
    return absl::OkStatus();
  }));
  return type;
}

}  // namespace gpuferry
