#pragma once

// Where the result of a computation goes.

#include <optional>
#include <string_view>

#include "absl/status/statusor.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/rpc/handlers/compute/operands.h"

namespace gpuferry::server {

// The form that a result takes: NUMBERS, RAW or NEW_BUFFER. `room` is what is left of the reply,
// and an inline result takes its share of it.
absl::StatusOr<v1::ResultForm> ChooseForm(v1::ResultForm asked, const ArraySpec& spec,
                                          uint64_t& room);

// Describes an inline result in `proto`, and gives the sink that adds its elements.
Sink InlineSink(v1::ResultForm form, const ArraySpec& spec, v1::Operand& proto);

absl::Status CheckOutput(const ArraySpec& result, const ArraySpec& output);

// An existing buffer that takes a result. It may be pending, and is then discarded unless the
// write is finished.
class OutputBuffer {
 public:
  OutputBuffer(const Caller& caller, Job& job) : caller_(caller), job_(job) {}
  OutputBuffer(const OutputBuffer&) = delete;
  OutputBuffer& operator=(const OutputBuffer&) = delete;
  ~OutputBuffer();

  // Call one of these, once.
  absl::StatusOr<const Buffer*> Open(std::string_view buffer_id);
  absl::StatusOr<Resident> OpenWhole(std::string_view buffer_id);
  absl::StatusOr<Resident> OpenPart(const v1::BufferView& view);

  // Call this once the job has drained.
  absl::StatusOr<BufferInfo> Finish(const Resident& written);

 private:
  const Caller& caller_;
  Job& job_;
  BufferRef unfinished_;
};

// The result of a unary call: it goes into the response, or into a buffer that the response names.
class Result {
 public:
  Result(const Caller& caller, Job& job, v1::Operand& proto)
      : caller_(caller), job_(job), proto_(proto), buffer_(caller, job) {}
  Result(const Result&) = delete;
  Result& operator=(const Result&) = delete;

  // Opens the request's `output_buffer_id` or `output_view`, if it has one.
  template <typename Request>
  absl::Status OpenOutput(const Request& request) {
    if (!request.has_output_view() && !request.has_output_buffer_id()) return absl::OkStatus();
    absl::StatusOr<Resident> output = request.has_output_view()
                                          ? buffer_.OpenPart(request.output_view())
                                          : buffer_.OpenWhole(request.output_buffer_id());
    if (!output.ok()) return Annotate(output.status(), "output");
    output_ = *std::move(output);
    return absl::OkStatus();
  }
  const std::optional<Resident>& output() const { return output_; }

  // The output, or else a new result in `form`.
  absl::StatusOr<Target> Prepare(v1::ResultForm form, const ArraySpec& spec);

  // Call this once the job has drained. Publishes a new buffer; describes the buffer, if any.
  absl::StatusOr<std::optional<BufferInfo>> Commit();

 private:
  const Caller& caller_;
  Job& job_;
  v1::Operand& proto_;
  Sink sink_;
  OutputBuffer buffer_;
  std::optional<Resident> output_;
  BufferRef created_;
};

}  // namespace gpuferry::server
