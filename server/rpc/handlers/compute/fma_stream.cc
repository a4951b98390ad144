#include "server/rpc/fma.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/text.h"
#include "server/rpc/handlers/compute/computation.h"
#include "server/rpc/handlers/stream_job.h"

namespace gpuferry::server {
namespace {

using StreamRequest = v1::StreamFusedMultiplyAddRequest;

constexpr std::array<int, 3> kStreamPayloads = {
    StreamRequest::kAFieldNumber, StreamRequest::kBFieldNumber, StreamRequest::kCFieldNumber};

absl::StatusOr<Operands> ResolveOperands(Job& job, const v1::FusedMultiplyAddRequest& request) {
  const std::array present = {request.has_a(), request.has_b(), request.has_c()};
  const std::array protos = {&request.a(), &request.b(), &request.c()};
  std::array<Operand, 3> operands;
  for (size_t i = 0; i < operands.size(); ++i) {
    absl::StatusOr<Operand> operand = present[i] ? Operand::Resolve(job, *protos[i])
                                                 : absl::InvalidArgumentError("it is missing");
    if (!operand.ok()) {
      return Annotate(operand.status(), absl::StrCat("operand ", kFmaOperandNames[i]));
    }
    operands[i] = *std::move(operand);
  }
  const auto* typed = std::ranges::find_if(operands, &Operand::typed);
  const Dtype implied = (typed == operands.end() ? operands[0] : *typed).spec.dtype;
  Operands all;
  for (size_t i = 0; i < operands.size(); ++i) {
    Dtype& dtype = operands[i].spec.dtype;
    if (!operands[i].typed) dtype = implied;
    GF_RETURN_IF_ERROR(CheckFmaOperand({implied}, kFmaOperandNames[i], {dtype}));
    all.by_name.emplace(kFmaOperandNames[i], std::move(operands[i]));
  }
  GF_RETURN_IF_ERROR(all.Broadcast(job));
  return all;
}

v1::ResultForm FormOf(const v1::FusedMultiplyAddRequest& request) {
  if (request.result_form() != v1::RESULT_FORM_UNSPECIFIED) return request.result_form();
  const bool numbers =
      request.a().raw().empty() && request.b().raw().empty() && request.c().raw().empty();
  return numbers ? v1::RESULT_FORM_NUMBERS : v1::RESULT_FORM_RAW;
}

// Finds the flat array `spec` in a buffer of the same dtype.
absl::StatusOr<Resident> Locate(const absl::StatusOr<const Buffer*>& opened, const char* name,
                                const v1::BufferPosition& position, const ArraySpec& spec) {
  const auto locate = [&]() -> absl::StatusOr<Resident> {
    GF_ASSIGN_OR_RETURN(const Buffer* buffer, opened);
    if (buffer->spec.dtype != spec.dtype) {
      return absl::InvalidArgumentError(absl::StrCat("its buffer is ", NameOf(buffer->spec.dtype),
                                                     " but the header says ", NameOf(spec.dtype)));
    }
    return Resident::Part(*buffer, position.offset_bytes(), spec);
  };
  absl::StatusOr<Resident> resident = locate();
  if (!resident.ok()) return Annotate(resident.status(), name);
  return resident;
}

// The number of elements in one message of a stream.
absl::StatusOr<uint64_t> CountElements(Chunk& chunk, const std::array<bool, 3>& resident,
                                       size_t element_size) {
  std::optional<uint64_t> size;
  for (size_t i = 0; i < resident.size(); ++i) {
    const uint64_t length = chunk.payload(i).remaining();
    if (resident[i] && length > 0) {
      return absl::InvalidArgumentError(
          absl::StrCat(kFmaOperandNames[i], " comes from a buffer, but was also sent"));
    }
    if (resident[i]) continue;
    if (size.value_or(length) != length || length % element_size != 0) {
      return absl::InvalidArgumentError(absl::StrCat(
          "a message has ", chunk.payload(0).remaining(), ", ", chunk.payload(1).remaining(),
          " and ", chunk.payload(2).remaining(),
          " bytes of a, b and c; streamed operands need equal lengths that are multiples of ",
          element_size));
    }
    size = length;
  }
  return size.value_or(0) / element_size;
}

// One streamed FMA.
class FmaStream {
 public:
  FmaStream(const Caller& caller, StreamCall& call)
      : job_(caller, call),
        buffer_(caller, job_),
        sink_(job_.SendAs(v1::StreamFusedMultiplyAddResponse::kDataFieldNumber)) {}

  absl::Status Run() {
    StreamRequest request;
    GF_ASSIGN_OR_RETURN(std::optional<Chunk> chunk, job_.ReceiveFirst(kStreamPayloads, request));
    if (!request.has_header()) {
      return absl::InvalidArgumentError("the first message must set `header`");
    }
    GF_RETURN_IF_ERROR(Open(request.header()));
    const uint64_t total = request.header().element_count();
    uint64_t done = 0;
    for (request.Clear(); chunk;) {
      if (request.has_header()) {
        return absl::InvalidArgumentError("only the first message may set `header`");
      }
      GF_ASSIGN_OR_RETURN(const uint64_t count,
                          CountElements(*chunk, resident_, target_.element_size));
      if (count > total - done) {
        return absl::InvalidArgumentError(absl::StrCat("the stream is too long: ", total,
                                                       " elements were declared, but at least ",
                                                       done + count, " were sent"));
      }
      if (resident_ == std::array{true, true, true}) {  // There is no input to wait for.
        GF_RETURN_IF_ERROR(Compute(total));
        done = total;
        break;
      }
      for (size_t i = 0; i < sources_.size(); ++i) {
        if (!resident_[i]) sources_[i].staged = &chunk->payload(i);
      }
      GF_RETURN_IF_ERROR(Compute(count));
      done += count;
      chunk.reset();
      GF_ASSIGN_OR_RETURN(chunk, job_.Receive(kStreamPayloads, request));
    }
    if (done < total) {
      return absl::InvalidArgumentError(
          absl::StrCat("the stream ended after ", done, " of ", total, " elements"));
    }
    GF_RETURN_IF_ERROR(job_.Drain());
    if (output_) GF_RETURN_IF_ERROR(buffer_.Finish(*output_).status());
    return job_.SendLast(v1::StreamFusedMultiplyAddResponse());
  }

 private:
  absl::Status Open(const v1::StreamFusedMultiplyAddHeader& header) {
    GF_ASSIGN_OR_RETURN(const Dtype dtype, FromProto(header.dtype()));
    GF_RETURN_IF_ERROR(CheckFmaDtype(dtype));
    const ArraySpec spec = {dtype, {header.element_count()}};
    GF_RETURN_IF_ERROR(spec.SizeBytes().status());
    GF_ASSIGN_OR_RETURN(kernel_, job_.GetKernel(FmaKernel{dtype}));
    if (header.has_output()) {
      GF_ASSIGN_OR_RETURN(output_, Locate(buffer_.Open(header.output().buffer_id()), "output",
                                          header.output(), spec));
    }
    target_ = output_ ? output_->AsTarget() : Target{SizeOf(dtype), &sink_};
    resident_ = {header.has_a(), header.has_b(), header.has_c()};
    const std::array positions = {&header.a(), &header.b(), &header.c()};
    for (size_t i = 0; i < sources_.size(); ++i) {
      sources_[i].element_size = SizeOf(dtype);
      if (!resident_[i]) continue;
      GF_ASSIGN_OR_RETURN(const Resident operand, Locate(job_.Open(positions[i]->buffer_id()),
                                                         kFmaOperandNames[i], *positions[i], spec));
      if (output_) GF_RETURN_IF_ERROR(output_->CheckApart(kFmaOperandNames[i], operand));
      sources_[i] = operand.AsSource();
    }
    return absl::OkStatus();
  }

  absl::Status Compute(uint64_t count) {
    return job_.ComputeThrottled(*kernel_, sources_, target_, count);
  }

  StreamJob job_;
  OutputBuffer buffer_;
  std::optional<Resident> output_;
  const Sink sink_;
  const Kernel* kernel_ = nullptr;
  std::array<bool, 3> resident_{};
  std::array<Source, 3> sources_;
  Target target_;
};

}  // namespace

absl::Status ServeFma(const Caller& caller, const v1::FusedMultiplyAddRequest& request,
                      v1::FusedMultiplyAddResponse& response) {
  Job job(caller);
  GF_ASSIGN_OR_RETURN(Operands operands, ResolveOperands(job, request));
  const ArraySpec& spec = operands.by_name.begin()->second.spec;
  Result result(caller, job, *response.mutable_result());
  GF_RETURN_IF_ERROR(result.OpenOutput(request));
  if (result.output())
    GF_RETURN_IF_ERROR(CheckFmaOperand(spec, "the output", result.output()->spec));
  GF_ASSIGN_OR_RETURN(const Computation computation, Computation::Fma(spec.dtype, operands.scope));
  GF_RETURN_IF_ERROR(Compute(job, computation, operands, FormOf(request), result).status());
  return Respond(job, result, response);
}

absl::Status ServeStreamFma(const Caller& caller, StreamCall& call) {
  return FmaStream(caller, call).Run();
}

}  // namespace gpuferry::server
