#include <algorithm>
#include <array>

#include "client/cpp/src/checks.h"
#include "client/cpp/src/fleet.h"
#include "client/cpp/src/loan.h"
#include "client/cpp/src/local_work.h"
#include "client/cpp/src/receiver.h"
#include "gpuferry/client.h"
#include "gpuferry/wire/conversions.h"

namespace gpuferry {
namespace {

using Inputs = std::array<const Input*, 3>;
using UnaryRequest = v1::FusedMultiplyAddRequest;
using StreamRequest = v1::StreamFusedMultiplyAddRequest;

// Per operand. Three of these and their result fill one of the daemon's slots.
constexpr uint64_t kChunkBytes = 512 * kKiB;

Call::Kind KindOf(const Output& out) { return out.in_daemon ? Call::kChangesBuffer : Call::kPlain; }

absl::Status RunUnary(Session& session, Operation& operation, const Inputs& inputs,
                      const Output& out) {
  constexpr std::array<int, 3> kFields = {UnaryRequest::kAFieldNumber, UnaryRequest::kBFieldNumber,
                                          UnaryRequest::kCFieldNumber};
  Loan loan;
  absl::Cord wire;
  UnaryRequest request;
  const std::array operands = {request.mutable_a(), request.mutable_b(), request.mutable_c()};
  uint64_t moved = out.bytes.size();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]->in_daemon) {
      operands[i]->set_buffer_id(inputs[i]->buffer_id);
      continue;
    }
    operands[i]->set_dtype(ToProto(out.spec.dtype));
    SetShape(out.spec.shape, *operands[i]);
    wire.Append(
        AsField(kFields[i], AsField(v1::Operand::kRawFieldNumber, loan.Lend(inputs[i]->bytes))));
    moved += inputs[i]->bytes.size();
  }
  if (out.in_daemon) {
    request.set_output_buffer_id(out.buffer_id);
  } else {
    request.set_result_form(v1::RESULT_FORM_RAW);
  }

  wire.Append(Serialize(request));
  v1::FusedMultiplyAddResponse response;
  GF_RETURN_IF_ERROR(Call(session.connections(), operation, "FusedMultiplyAdd", KindOf(out))
                         .Unary(wire, response, moved == 0 ? Call::kLongSpin : Call::kShortSpin));
  GF_RETURN_IF_ERROR(CopyResult(response.result().raw(), out.bytes));
  operation.Advance(moved);
  operation.AddTiming(response.timing());
  return absl::OkStatus();
}

LocalWork AsLocalWork(Session& session, Operation& operation, const Inputs& inputs,
                      const Output& out) {
  const auto request = [&](std::span<const v1::BufferPosition> positions, uint64_t, uint64_t count,
                           absl::Duration spin) {
    UnaryRequest message;
    const std::array views = {message.mutable_a()->mutable_view(),
                              message.mutable_b()->mutable_view(),
                              message.mutable_c()->mutable_view(), message.mutable_output_view()};
    for (size_t i = 0; i < views.size(); ++i)
      *views[i] = MakeView(positions[i], out.spec.dtype, count);
    v1::FusedMultiplyAddResponse response;
    GF_RETURN_IF_ERROR(
        Call(session.connections(), operation, "FusedMultiplyAdd", Call::kChangesBuffer)
            .Unary(message, response, spin));
    operation.AddTiming(response.timing());
    return absl::OkStatus();
  };
  return {.arrays = {LocalArray::Of(*inputs[0]), LocalArray::Of(*inputs[1]),
                     LocalArray::Of(*inputs[2]), LocalArray::Of(out)},
          .count = out.spec.ElementCount(),
          .request = request};
}

StreamRequest MakeHeader(const Inputs& inputs, const Output& out, uint64_t start, uint64_t size) {
  StreamRequest request;
  v1::StreamFusedMultiplyAddHeader& header = *request.mutable_header();
  header.set_dtype(ToProto(out.spec.dtype));
  header.set_element_count(size / SizeOf(out.spec.dtype));
  const auto place = [start](v1::BufferPosition* position, const std::string& id) {
    position->set_buffer_id(id);
    position->set_offset_bytes(start);
  };
  if (inputs[0]->in_daemon) place(header.mutable_a(), inputs[0]->buffer_id);
  if (inputs[1]->in_daemon) place(header.mutable_b(), inputs[1]->buffer_id);
  if (inputs[2]->in_daemon) place(header.mutable_c(), inputs[2]->buffer_id);
  if (out.in_daemon) place(header.mutable_output(), out.buffer_id);
  return request;
}

absl::Status RunStripe(Session& session, Operation& operation, const Inputs& inputs,
                       const Output& out, uint64_t start, uint64_t size) {
  constexpr std::array<int, 3> kFields = {
      StreamRequest::kAFieldNumber, StreamRequest::kBFieldNumber, StreamRequest::kCFieldNumber};
  Loan loan;
  bool first = true;
  uint64_t sent = 0;
  uint64_t next = std::ranges::all_of(inputs, &Input::in_daemon) ? size : 0;
  const auto produce = [&]() -> std::optional<absl::Cord> {
    operation.Advance(std::exchange(sent, 0));
    if (!first && next == size) return std::nullopt;
    absl::Cord chunk;
    if (std::exchange(first, false)) chunk = Serialize(MakeHeader(inputs, out, start, size));
    const uint64_t length = std::min(size - next, kChunkBytes);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i]->in_daemon) continue;
      chunk.Append(AsField(kFields[i], loan.Lend(inputs[i]->bytes.subspan(start + next, length))));
      sent += length;
    }
    next += length;
    return chunk;
  };
  Receiver<v1::StreamFusedMultiplyAddResponse> receiver(
      operation, out.in_daemon ? out.bytes : out.bytes.subspan(start, size));
  GF_RETURN_IF_ERROR(Call(session.connections(), operation, "StreamFusedMultiplyAdd", KindOf(out))
                         .Stream(produce, std::ref(receiver)));
  return receiver.CheckComplete();
}

}  // namespace

absl::Status Client::FusedMultiplyAdd(const Input& a, const Input& b, const Input& c,
                                      const Output& out, const CallOptions& options) const {
  Inputs inputs = {&a, &b, &c};
  const auto is_0d = [](const Input* input) { return input->spec.shape.empty(); };
  const ArraySpec spec = {a.spec.dtype, (!is_0d(&a) ? a : !is_0d(&b) ? b : c).spec.shape};
  for (size_t i = 0; i < inputs.size(); ++i) {
    GF_RETURN_IF_ERROR(CheckedSize(kFmaOperandNames[i], *inputs[i]).status());
    GF_RETURN_IF_ERROR(CheckFmaOperand({a.spec.dtype, inputs[i]->spec.shape}, kFmaOperandNames[i],
                                       inputs[i]->spec));
  }
  GF_ASSIGN_OR_RETURN(const uint64_t size, CheckedSize("the output", out));
  if (!spec.shape.empty() && std::ranges::any_of(inputs, is_0d)) {
    GF_RETURN_IF_ERROR(CheckFmaOperand({spec.dtype, out.spec.shape}, "the output", out.spec));
    return Evaluate("fma(a, b, c)", {{"a", a}, {"b", b}, {"c", c}}, out, options);
  }
  Needs needs;
  needs.Write(out);
  std::array<std::shared_ptr<const Input>, 3> copies;
  for (size_t i = 0; i < inputs.size(); ++i) {
    GF_RETURN_IF_ERROR(CheckFmaOperand(spec, kFmaOperandNames[i], inputs[i]->spec));
    if (OverlapInPart(inputs[i]->bytes, out.bytes))
      inputs[i] = (copies[i] = CopyOf(*inputs[i])).get();
    needs.Read(*inputs[i]);
  }
  GF_RETURN_IF_ERROR(CheckFmaOperand(spec, "the output", out.spec));

  return fleet_->Run(needs, options, [&](const auto& session, Operation& operation) {
    if (auto done =
            TryLocally(*session, operation, AsLocalWork(*session, operation, inputs, out))) {
      return operation.Finish(*std::move(done));
    }
    if (size <= kChunkBytes || needs.total_bytes == 0) {
      return operation.Finish(RunUnary(*session, operation, inputs, out));
    }
    return operation.Finish(
        operation.RunStripes(size, session->max_stripes(), [&](uint64_t start, uint64_t length) {
          return RunStripe(*session, operation, inputs, out, start, length);
        }));
  });
}

}  // namespace gpuferry
