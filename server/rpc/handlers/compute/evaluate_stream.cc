#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/text.h"
#include "server/rpc/handlers/compute/computation.h"
#include "server/rpc/handlers/compute/compute.h"
#include "server/rpc/handlers/stream_job.h"

namespace gpuferry::server {
namespace {

using Request = v1::StreamEvaluateRequest;
using Response = v1::StreamEvaluateResponse;

constexpr std::array<int, 1> kPayload = {Request::kDataFieldNumber};

class ItemStream {
 public:
  ItemStream(const Caller& caller, StreamCall& call)
      : call_(call), job_(caller, call), buffer_(caller, job_) {}

  absl::Status Run() {
    Request request;
    GF_ASSIGN_OR_RETURN(std::optional<Chunk> chunk, job_.ReceiveFirst(kPayload, request));
    if (!request.has_header())
      return absl::InvalidArgumentError("the first message must set `header`");
    GF_RETURN_IF_ERROR(Open(request.header()));
    for (request.clear_header(); chunk;) {
      const absl::StatusOr<uint64_t> count = CountElements(request, chunk->payload(0).remaining());
      if (!count.ok()) return Refuse(count.status());
      GF_RETURN_IF_ERROR(Annotate(Compute(chunk->payload(0), *count, request.more()), ItemName()));
      chunk.reset();
      auto next = job_.Receive(kPayload, request);
      if (absl::IsInvalidArgument(next.status())) return Refuse(next.status());
      GF_ASSIGN_OR_RETURN(chunk, std::move(next));
    }
    if (in_item_) return Refuse(absl::InvalidArgumentError("the stream ended, but `more` was set"));
    return job_.SendLast(Response());
  }

 private:
  struct Streamed {
    std::string name;
    size_t element_size;
    ByteReader piece;
  };

  absl::Status Open(const v1::StreamEvaluateHeader& header) {
    GF_ASSIGN_OR_RETURN(resident_, Operands::Resolve(job_, header.resident()));
    for (const auto& [name, operand] : resident_.by_name) {
      if (!operand.resident)
        return absl::InvalidArgumentError(Quote(name) + " must be a buffer or a view");
    }
    // Items of one element need no broadcast, and each may read what the last wrote.
    const bool single =
        header.has_output() && std::ranges::all_of(header.output().spec().shape(),
                                                   [](uint64_t extent) { return extent == 1; });
    GF_RETURN_IF_ERROR(resident_.Broadcast(job_, !header.streamed().empty() && !single));
    if (!resident_.by_name.empty()) length_ = ArraySpec{.shape = resident_.shape}.ElementCount();
    Scope scope = std::move(resident_.scope);
    for (const v1::StreamedArray& array : header.streamed()) {
      GF_ASSIGN_OR_RETURN(const Dtype dtype, FromProto(array.dtype()));
      if (!scope.arrays.emplace(array.name(), dtype).second)
        return absl::InvalidArgumentError(Quote(array.name()) + " is given twice");
      streamed_.push_back({array.name(), SizeOf(dtype)});
      element_bytes_ += SizeOf(dtype);
    }
    if (scope.arrays.empty()) return absl::InvalidArgumentError("the header names no array");
    GF_ASSIGN_OR_RETURN(checked_,
                        Computation::Of(header.expression(), std::move(scope),
                                        header.has_expected() ? &header.expected() : nullptr));
    if (checked_.reduces()) reducer_.emplace(checked_.program);
    if (header.has_output()) GF_RETURN_IF_ERROR(Annotate(OpenOutput(header.output()), "output"));
    GF_ASSIGN_OR_RETURN(kernel_, checked_.GetKernel(job_));
    return call_.Poll();
  }

  absl::Status OpenOutput(const v1::BufferView& view) {
    GF_ASSIGN_OR_RETURN(output_, buffer_.OpenPart(view));
    const uint64_t count = output_->spec.ElementCount();
    if (reducer_ || output_->spec.dtype != checked_.program.dtype ||
        length_.value_or(count) != count) {
      return absl::InvalidArgumentError(
          absl::StrCat(output_->spec.ToString(), " cannot take the result"));
    }
    length_ = count;
    return resident_.CheckApartFrom(*output_);
  }

  // The elements in a message, once it is known to be in order.
  absl::StatusOr<uint64_t> CountElements(const Request& request, uint64_t size) const {
    if (request.has_header())
      return absl::InvalidArgumentError("only the first message may set `header`");
    if (streamed_.empty() && (size > 0 || request.more())) {
      return absl::InvalidArgumentError(
          "no array is streamed, so `data` and `more` must not be set");
    }
    if (size > 0 && size % element_bytes_ != 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("a message has ", size,
                       " bytes, but one element of each streamed array takes ", element_bytes_));
    }
    const uint64_t count = streamed_.empty() ? *length_ : size / element_bytes_;
    const uint64_t total = done_ + count;
    if (length_ && (request.more() ? total > *length_ : total != *length_)) {
      return absl::InvalidArgumentError(absl::StrCat("it has ", request.more() ? "at least " : "",
                                                     total, " elements, but the buffers have ",
                                                     *length_));
    }
    if (reducer_ && total == 0 && !request.more()) {
      GF_RETURN_IF_ERROR(
          Partial(checked_.program.reduction, checked_.program.dtype).Finish().status());
    }
    return count;
  }

  void BeginItem() {
    sources_.clear();
    for (const std::string& name : checked_.inputs) {
      const auto streamed = std::ranges::find(streamed_, name, &Streamed::name);
      sources_.push_back(streamed == streamed_.end()
                             ? resident_.by_name.at(name).AsSource()
                             : Source{streamed->element_size, &streamed->piece});
    }
    target_ = reducer_  ? reducer_->target()
              : output_ ? output_->AsTarget()
                        : Target{SizeOf(checked_.program.dtype), &sink_};
  }

  absl::Status Compute(ByteReader& data, uint64_t count, bool more) {
    if (!std::exchange(in_item_, more)) BeginItem();
    for (Streamed& array : streamed_) array.piece = data.Take(count * array.element_size);
    GF_RETURN_IF_ERROR(job_.Throttle());  // Even an empty item has an answer.
    GF_RETURN_IF_ERROR(job_.ComputeThrottled(*kernel_, sources_, target_, count, checked_.scalars));
    done_ += count;
    if (more) {
      if (count > 0) job_.Then([this] { Flush(); });
      return absl::OkStatus();
    }
    // The next item may read what this one writes; and empty items must not pile up behind a step.
    if (output_ || count == 0) GF_RETURN_IF_ERROR(job_.Drain());
    if (output_) GF_RETURN_IF_ERROR(buffer_.Finish(*output_).status());
    job_.Then([this, total = std::exchange(done_, 0)] { EndItem(total); });
    ++item_;
    return absl::OkStatus();
  }

  void EndItem(uint64_t count) {
    Response end;
    end.set_item_done(true);
    end.set_dtype(ToProto(checked_.program.dtype));
    if (reducer_) {
      const Partial partial = reducer_->Take(count);
      const Number number = *partial.Finish();
      end.set_data(number.bytes().data(), number.bytes().size());
      *end.mutable_partial() = ToProto(partial);
    }
    (held_ ? *held_ : held_.emplace()).Add(end);
    Flush();
  }

  void Flush() {
    if (held_) call_.Write(std::exchange(held_, std::nullopt)->Finish());
  }

  // Sends the earlier items' results before the error.
  absl::Status Refuse(const absl::Status& why) {
    GF_RETURN_IF_ERROR(job_.Drain());
    GF_RETURN_IF_ERROR(call_.WaitUntilUnsentAtMost(0));
    return Annotate(why, ItemName());
  }

  std::string ItemName() const { return absl::StrCat("item ", item_); }

  StreamCall& call_;
  StreamJob job_;
  OutputBuffer buffer_;
  Computation checked_;
  const Kernel* kernel_ = nullptr;
  std::vector<Streamed> streamed_;
  uint64_t element_bytes_ = 0;
  Operands resident_;
  std::optional<Resident> output_;
  std::optional<uint64_t> length_;  // that every item must have
  std::optional<Reducer> reducer_;

  // The last piece of a result waits here, so that the end of its item needs no message of its own.
  std::optional<ChunkWriter> held_;
  const Sink sink_ = [this](std::span<const std::byte> bytes, Slot& slot) {
    Flush();
    held_.emplace().AddPayload(Response::kDataFieldNumber, ToSlice(bytes, slot));
  };

  uint64_t item_ = 0;
  bool in_item_ = false;
  uint64_t done_ = 0;  // elements of this item
  std::vector<Source> sources_;
  Target target_;
};

}  // namespace

absl::Status ServeStreamEvaluate(const Caller& caller, StreamCall& call) {
  return ItemStream(caller, call).Run();
}

}  // namespace gpuferry::server
