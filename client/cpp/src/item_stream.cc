#include "client/cpp/src/item_stream.h"

#include <algorithm>
#include <array>
#include <deque>

#include "client/cpp/src/loan.h"
#include "client/cpp/src/sender.h"
#include "gpuferry/wire/conversions.h"

namespace gpuferry {
namespace {

using Request = v1::StreamEvaluateRequest;
using Response = v1::StreamEvaluateResponse;

// One attempt at the call. `open` has the items that have been taken and not yet answered.
class Attempt {
 public:
  Attempt(Operation& operation, const v1::StreamEvaluateHeader& header,
          std::deque<StreamItem*>& open)
      : operation_(operation), header_(&header), open_(open) {}

  std::optional<absl::Cord> Produce(const std::function<StreamItem*()>& next) {
    operation_.Advance(std::exchange(last_bytes_, 0));
    if (sending_ == open_.size()) {
      StreamItem* item = next();
      if (item == nullptr) return std::nullopt;
      open_.push_back(item);
    }
    const StreamItem& item = *open_[sending_];
    const uint64_t count = std::min(item.count - sent_, PieceElements(item));
    absl::Cord pieces;
    for (const std::span<const std::byte> input : item.inputs) {
      if (count == 0) break;
      const uint64_t size = input.size() / item.count;
      pieces.Append(loan_.Lend(input.subspan(sent_ * size, count * size)));
      last_bytes_ += count * size;
    }
    sent_ += count;
    Request request;
    if (header_ != nullptr) *request.mutable_header() = *std::exchange(header_, nullptr);
    request.set_more(sent_ < item.count);
    if (!request.more()) {
      sent_ = 0;
      ++sending_;
    }
    absl::Cord message = Serialize(request);
    message.Append(AsField(Request::kDataFieldNumber, std::move(pieces)));
    return message;
  }

  absl::Status Consume(const absl::Cord& wire, const std::function<void()>& done) {
    constexpr std::array<int, 1> kPayload = {Response::kDataFieldNumber};
    Response response;
    GF_ASSIGN_OR_RETURN(Chunk chunk, Chunk::Parse(wire, kPayload, response));
    if (response.has_timing()) {
      operation_.AddTiming(response.timing());
      return absl::OkStatus();
    }
    const uint64_t size = response.has_partial() ? 0 : chunk.payload(0).remaining();
    if (open_.empty() || size > open_[0]->out.size() - received_)
      return absl::DataLossError("the daemon sent more than was asked for");
    StreamItem& item = *open_[0];
    if (size > 0) operation_.NoteOutput();
    chunk.payload(0).Read(item.out.subspan(received_, size));
    received_ += size;
    operation_.Advance(size);
    if (!response.item_done()) return absl::OkStatus();
    if (sending_ == 0 || received_ < item.out.size())
      return absl::DataLossError("the daemon ended a result too soon");
    if (response.has_partial()) {
      GF_ASSIGN_OR_RETURN(item.partial, FromProto(response.partial()));
    }
    open_.pop_front();
    --sending_;
    received_ = 0;
    done();
    return absl::OkStatus();
  }

 private:
  // A piece and its result fill one of the daemon's slots.
  static uint64_t PieceElements(const StreamItem& item) {
    if (item.count == 0 || item.inputs.empty()) return item.count;
    uint64_t bytes = item.out.size();
    for (const auto input : item.inputs) bytes += input.size();
    const uint64_t room = Sender::kChunkBytes - (item.out.empty() ? 8 * kKiB : 0);  // for partials
    return room / (bytes / item.count) / 16 * 16;
  }

  Operation& operation_;
  const v1::StreamEvaluateHeader* header_;
  std::deque<StreamItem*>& open_;
  size_t sending_ = 0;     // a position in `open_`
  uint64_t sent_ = 0;      // elements of that item
  uint64_t received_ = 0;  // bytes of the first item
  uint64_t last_bytes_ = 0;
  Loan loan_;
};

}  // namespace

StreamItem::StreamItem(const Formula& formula, uint64_t first, uint64_t element_count)
    : count(element_count) {
  const auto part = [&](const auto& array) {
    return array.bytes.subspan(first * SizeOf(array.spec.dtype), count * SizeOf(array.spec.dtype));
  };
  for (const Formula::Array& array : formula.arrays) {
    if (!array.input->in_daemon) inputs.push_back(part(*array.input));
  }
  if (formula.out != nullptr && !formula.out->in_daemon) out = part(*formula.out);
}

absl::Status StreamItems(Session& session, Operation& operation,
                         const v1::StreamEvaluateHeader& header,
                         const std::function<StreamItem*()>& next,
                         const std::function<void()>& done) {
  std::deque<StreamItem*> open;
  GF_RETURN_IF_ERROR(operation.RunWhenAdmitted([&] {
    Attempt attempt(operation, header, open);
    return Call(session.connections(), operation, "StreamEvaluate",
                header.has_output() ? Call::kChangesBuffer : Call::kPlain)
        .Stream([&] { return attempt.Produce(next); },
                [&](const absl::Cord& wire) { return attempt.Consume(wire, done); });
  }));
  return open.empty() ? absl::OkStatus()
                      : absl::DataLossError("the daemon left an item unanswered");
}

}  // namespace gpuferry
