#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

#include "server/rpc/handlers/compute/computation.h"
#include "server/rpc/handlers/stream_job.h"

namespace gpuferry::server {

// The loop of a streamed computation: a header, and then pieces that are computed as they come.
// A subclass says what its messages mean.
template <typename Request, typename Response>
class ComputeStream {
 public:
  virtual ~ComputeStream() = default;

  absl::Status Run(std::span<const int> payload_fields) {
    Request request;
    GF_ASSIGN_OR_RETURN(std::optional<Chunk> chunk, job.ReceiveFirst(payload_fields, request));
    if (!request.has_header())
      return absl::InvalidArgumentError("the first message must set `header`");
    GF_RETURN_IF_ERROR(Open(request.header()));
    GF_ASSIGN_OR_RETURN(const Kernel* kernel, computation.GetKernel(job));
    GF_RETURN_IF_ERROR(interrupt_());  // Compiling can take a while.
    for (request.clear_header(); chunk;) {
      const absl::StatusOr<uint64_t> count =
          request.has_header()
              ? absl::InvalidArgumentError("only the first message may set `header`")
              : BeginPiece(request, *chunk);
      if (!count.ok()) return Refuse(count.status());
      absl::Status status =
          job.ComputeThrottled(*kernel, sources, target, *count, computation.scalars);
      if (status.ok()) status = EndPiece(request, *count);
      GF_RETURN_IF_ERROR(Place(status));
      if (!WantsInput()) break;
      chunk.reset();
      auto next = job.Receive(payload_fields, request);
      if (absl::IsInvalidArgument(next.status())) return Refuse(next.status());
      GF_ASSIGN_OR_RETURN(chunk, std::move(next));
    }
    GF_RETURN_IF_ERROR(End());
    return job.SendLast(Response());
  }

 protected:
  using Header = std::remove_cvref_t<decltype(std::declval<Request>().header())>;

  ComputeStream(const CallInfo& call, MessageStream& stream)
      : job(call, stream), buffer(call, job), interrupt_(call.interrupt) {}

  // Sets `computation`, and `output` if there is one.
  virtual absl::Status Open(const Header& header) = 0;
  // Checks a message, points `sources` and `target` at its data, and returns its length in
  // elements.
  virtual absl::StatusOr<uint64_t> BeginPiece(const Request& request, Chunk& chunk) = 0;
  // The piece has been queued.
  virtual absl::Status EndPiece(const Request& request, uint64_t count) = 0;
  virtual bool WantsInput() const { return true; }
  virtual absl::Status End() = 0;
  // Says where in the stream an error happened.
  virtual absl::Status Place(const absl::Status& status) const { return status; }
  // Ends the call over a wrong message.
  virtual absl::Status Refuse(const absl::Status& why) { return why; }

  // Waits for the work so far, which has then written all of `output`.
  absl::Status FinishOutput() {
    GF_RETURN_IF_ERROR(job.Drain());
    return output ? buffer.Finish(*output).status() : absl::OkStatus();
  }

  StreamJob job;
  OutputBuffer buffer;
  std::optional<Resident> output;
  Computation computation;
  std::vector<Source> sources;
  Target target;

 private:
  const Interrupt& interrupt_;
};

}  // namespace gpuferry::server
