#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/text.h"
#include "server/rpc/handlers/compute/compute.h"
#include "server/rpc/handlers/compute/compute_stream.h"

namespace gpuferry::server {
namespace {

using Request = v1::StreamFusedMultiplyAddRequest;
using Response = v1::StreamFusedMultiplyAddResponse;

constexpr std::array<int, 3> kPayloads = {Request::kAFieldNumber, Request::kBFieldNumber,
                                          Request::kCFieldNumber};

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

// One flat FMA of a declared length.
class FmaStream final : public ComputeStream<Request, Response> {
 public:
  FmaStream(const CallInfo& call, MessageStream& stream) : ComputeStream(call, stream) {}

 private:
  absl::Status Open(const Header& header) override {
    GF_ASSIGN_OR_RETURN(const Dtype dtype, FromProto(header.dtype()));
    GF_RETURN_IF_ERROR(CheckFmaDtype(dtype));
    total_ = header.element_count();
    const ArraySpec spec = {dtype, {total_}};
    GF_RETURN_IF_ERROR(spec.SizeBytes().status());
    GF_ASSIGN_OR_RETURN(computation, Computation::Fma(dtype, {}));
    target = ToSink{SizeOf(dtype), &sink_};
    if (header.has_output()) {
      GF_ASSIGN_OR_RETURN(output, Locate(buffer.Open(header.output().buffer_id()), "output",
                                         header.output(), spec));
      target = output->AsTarget();
    }
    resident_ = {header.has_a(), header.has_b(), header.has_c()};
    const std::array positions = {&header.a(), &header.b(), &header.c()};
    sources.assign(positions.size(), {SizeOf(dtype)});
    for (size_t i = 0; i < sources.size(); ++i) {
      if (!resident_[i]) continue;
      GF_ASSIGN_OR_RETURN(const Resident operand, Locate(job.Open(positions[i]->buffer_id()),
                                                         kFmaOperandNames[i], *positions[i], spec));
      if (output) GF_RETURN_IF_ERROR(output->CheckApart(kFmaOperandNames[i], operand));
      sources[i] = operand.AsSource();
    }
    return absl::OkStatus();
  }

  absl::StatusOr<uint64_t> BeginPiece(const Request&, Chunk& chunk) override {
    GF_ASSIGN_OR_RETURN(const uint64_t count,
                        CountElements(chunk, resident_, sources[0].element_size));
    if (count > total_ - done_) {
      return absl::InvalidArgumentError(absl::StrCat("the stream is too long: ", total_,
                                                     " elements were declared, but at least ",
                                                     done_ + count, " were sent"));
    }
    for (size_t i = 0; i < sources.size(); ++i) {
      if (!resident_[i]) sources[i].staged = &chunk.payload(i);
    }
    return WantsInput() ? count : total_;
  }

  absl::Status EndPiece(const Request&, uint64_t count) override {
    done_ += count;
    return absl::OkStatus();
  }

  bool WantsInput() const override { return resident_ != std::array{true, true, true}; }

  absl::Status End() override {
    if (done_ == total_) return FinishOutput();
    return absl::InvalidArgumentError(
        absl::StrCat("the stream ended after ", done_, " of ", total_, " elements"));
  }

  const Sink sink_ = job.SendAs(Response::kDataFieldNumber);
  std::array<bool, 3> resident_{};
  uint64_t total_ = 0;
  uint64_t done_ = 0;
};

}  // namespace

absl::Status ServeStreamFma(const CallInfo& call, MessageStream& stream) {
  return FmaStream(call, stream).Run(kPayloads);
}

}  // namespace gpuferry::server
