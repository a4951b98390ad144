#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/text.h"
#include "server/rpc/handlers/compute/compute.h"
#include "server/rpc/handlers/compute/compute_stream.h"

namespace gpuferry::server {
namespace {

using Request = v1::StreamEvaluateRequest;
using Response = v1::StreamEvaluateResponse;

constexpr std::array<int, 1> kPayload = {Request::kDataFieldNumber};

// A sequence of items, each of any length.
class ItemStream final : public ComputeStream<Request, Response> {
 public:
  ItemStream(const CallInfo& call, MessageStream& stream)
      : ComputeStream(call, stream), stream_(stream) {}

 private:
  struct Streamed {
    std::string name;
    size_t element_size;
    ByteReader piece;
  };

  absl::Status Open(const Header& header) override {
    GF_ASSIGN_OR_RETURN(resident_, Operands::Resolve(job, header.resident()));
    for (const auto& [name, operand] : resident_.by_name) {
      if (!operand.resident)
        return absl::InvalidArgumentError(Quote(name) + " must be a buffer or a view");
    }
    // Items of one element need no broadcast, and each may read what the last wrote.
    const bool single =
        header.has_output() && std::ranges::all_of(header.output().spec().shape(),
                                                   [](uint64_t extent) { return extent == 1; });
    GF_RETURN_IF_ERROR(resident_.Broadcast(job, !header.streamed().empty() && !single));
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
    GF_ASSIGN_OR_RETURN(computation,
                        Computation::Of(header.expression(), std::move(scope),
                                        header.has_expected() ? &header.expected() : nullptr));
    if (computation.reduces()) reducer_.emplace(computation.program);
    if (header.has_output()) GF_RETURN_IF_ERROR(Annotate(OpenOutput(header.output()), "output"));
    return absl::OkStatus();
  }

  absl::Status OpenOutput(const v1::BufferView& view) {
    GF_ASSIGN_OR_RETURN(output, buffer.OpenPart(view));
    const uint64_t count = output->spec.ElementCount();
    if (reducer_ || output->spec.dtype != computation.program.dtype ||
        length_.value_or(count) != count) {
      return absl::InvalidArgumentError(
          absl::StrCat(output->spec.ToString(), " cannot take the result"));
    }
    length_ = count;
    return resident_.CheckApartFrom(*output);
  }

  // The elements in a message, once it is known to be in order.
  absl::StatusOr<uint64_t> CountElements(const Request& request, uint64_t size) const {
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
          Partial(computation.program.reduction, computation.program.dtype).Finish().status());
    }
    return count;
  }

  void BeginItem() {
    sources.clear();
    for (const std::string& name : computation.inputs) {
      const auto streamed = std::ranges::find(streamed_, name, &Streamed::name);
      sources.push_back(streamed == streamed_.end()
                            ? resident_.by_name.at(name).AsSource()
                            : Source{streamed->element_size, &streamed->piece});
    }
    target = reducer_ ? reducer_->target()
             : output ? Target(output->AsTarget())
                      : ToSink{SizeOf(computation.program.dtype), &sink_};
  }

  absl::StatusOr<uint64_t> BeginPiece(const Request& request, Chunk& chunk) override {
    ByteReader& data = chunk.payload(0);
    GF_ASSIGN_OR_RETURN(const uint64_t count, CountElements(request, data.remaining()));
    if (!std::exchange(in_item_, request.more())) BeginItem();
    for (Streamed& array : streamed_) array.piece = data.Take(count * array.element_size);
    return count;
  }

  absl::Status EndPiece(const Request& request, uint64_t count) override {
    done_ += count;
    if (request.more()) {
      if (count > 0) job.Then([this] { Flush(); });
      return absl::OkStatus();
    }
    // The next item may read what this one writes; and empty items must not pile up behind a step.
    if (output || count == 0) GF_RETURN_IF_ERROR(FinishOutput());
    job.Then([this, total = std::exchange(done_, 0)] { EndItem(total); });
    ++item_;
    return absl::OkStatus();
  }

  void EndItem(uint64_t count) {
    Response end;
    end.set_item_done(true);
    end.set_dtype(ToProto(computation.program.dtype));
    if (reducer_) {
      const Partial partial = reducer_->Take(count);
      const Number number = *partial.Finish();
      end.set_data(number.bytes().data(), number.bytes().size());
      *end.mutable_partial() = ToProto(partial);
    }
    held_.Append(Serialize(end));
    Flush();
  }

  void Flush() {
    if (!held_.empty()) stream_.Write(std::exchange(held_, {}));
  }

  absl::Status End() override {
    if (!in_item_) return absl::OkStatus();
    return Refuse(absl::InvalidArgumentError("the stream ended, but `more` was set"));
  }

  // Sends the earlier items' results before the error.
  absl::Status Refuse(const absl::Status& why) override {
    GF_RETURN_IF_ERROR(job.Drain());
    GF_RETURN_IF_ERROR(stream_.WaitUntilUnsentAtMost(0));
    return Place(why);
  }

  absl::Status Place(const absl::Status& status) const override {
    return status.ok() ? status : Annotate(status, absl::StrCat("item ", item_));
  }

  MessageStream& stream_;
  std::vector<Streamed> streamed_;
  uint64_t element_bytes_ = 0;
  Operands resident_;
  std::optional<uint64_t> length_;  // that every item must have
  std::optional<Reducer> reducer_;

  // The last piece of a result waits here, so that the end of its item needs no message of its own.
  absl::Cord held_;
  const Sink sink_ = [this](std::span<const std::byte> bytes, Slot& slot) {
    Flush();
    held_ = AsField(Response::kDataFieldNumber, LendOrCopy(bytes, slot));
  };

  uint64_t item_ = 0;
  bool in_item_ = false;
  uint64_t done_ = 0;  // elements of this item
};

}  // namespace

absl::Status ServeStreamEvaluate(const CallInfo& call, MessageStream& stream) {
  return NoteWholeArrays(call.metadata, ItemStream(call, stream).Run(kPayload));
}

}  // namespace gpuferry::server
