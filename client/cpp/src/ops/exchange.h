#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <vector>

#include "client/cpp/src/ops/operands.h"
#include "client/cpp/src/transport/loan.h"

namespace gpuferry {

inline constexpr uint64_t kPieceBytes = 2 * kMiB;  // one of the daemon's slots

// A streaming call that moves arrays. It cuts each item's inputs into requests and gathers the
// responses' `data` into its output. Only StreamEvaluate takes more than one item.
template <typename Request, typename Response>
class Exchange {
 public:
  using Next = absl::FunctionRef<const Operands*()>;
  using Done = absl::FunctionRef<void(const Response&)>;

  // `fields` take the inputs in turn, and the last of them takes the rest end to end.
  Exchange(const char* method, Request header, std::vector<int> fields)
      : method_(method), header_(std::move(header)), fields_(std::move(fields)) {}

  // Sends items until `next` gives null, and calls `done` with the last response of each.
  absl::Status Run(Carrier& carrier, CallContext& context, bool changes_buffer, Next next,
                   Done done) {
    Call call = {method_, changes_buffer};
    call.landing = [&](uint64_t size) -> std::byte* {
      if (open_.empty() || size > open_[0]->out_memory().size() - at_.received) return nullptr;
      context.has_output = true;
      return &open_[0]->out_memory()[at_.received];
    };
    GF_RETURN_IF_ERROR(call.WhenAdmitted([&] {
      at_ = {.request = header_};
      Loan loan;
      return carrier.Stream(
          context, call, [&] { return Produce(context, loan, next); },
          [&](const absl::Cord& wire) { return Consume(context, wire, done); });
    }));
    return open_.empty() ? absl::OkStatus()
                         : absl::DataLossError("the daemon left an item unanswered");
  }

  // For one item. An upload with no output makes a buffer.
  absl::StatusOr<Response> Run(Carrier& carrier, CallContext& context, const Operands& item) {
    const bool changes_buffer = item.writes_buffer() || std::is_same_v<Request, v1::UploadRequest>;
    const Operands* pending = &item;
    Response last;
    GF_RETURN_IF_ERROR(Run(
        carrier, context, changes_buffer, [&] { return std::exchange(pending, nullptr); },
        [&](const Response& response) { last = response; }));
    return last;
  }

 private:
  static constexpr bool kHasItems = std::is_same_v<Request, v1::StreamEvaluateRequest>;

  // A piece and its result, or its partials, fill one slot.
  static uint64_t PieceElements(const Operands& item) {
    if (item.host_bytes() == item.out_memory().size()) return item.count();  // Nothing is sent.
    if constexpr (std::is_same_v<Request, v1::StreamFusedMultiplyAddRequest>)
      return kPieceBytes / item.all.size() / item.all[0].element_size();
    const uint64_t room = kPieceBytes - (kHasItems && item.out_memory().empty() ? 8 * kKiB : 0);
    return room / (item.host_bytes() / item.count()) / 16 * 16;
  }

  std::optional<absl::Cord> Produce(CallContext& context, Loan& loan, Next next) {
    context.Advance(std::exchange(at_.last_bytes, 0));
    if (at_.sending == open_.size()) {
      const Operands* item = next();
      if (item == nullptr) return std::nullopt;
      open_.push_back(item);
    }
    const Operands& item = *open_[at_.sending];
    const uint64_t count = std::min(item.count() - at_.sent, PieceElements(item));
    std::map<int, absl::Cord> payloads;
    for (size_t i = 0; i < item.inputs().size(); ++i) {
      const Operand& input = item.all[i];
      if (input.in_buffer()) continue;
      const size_t size = input.element_size();
      payloads[fields_[std::min(i, fields_.size() - 1)]].Append(
          loan.Lend(input.memory.subspan(at_.sent * size, count * size)));
      at_.last_bytes += count * size;
    }
    at_.sent += count;
    if constexpr (kHasItems) at_.request.set_more(at_.sent < item.count());
    if (at_.sent == item.count()) {
      at_.sent = 0;
      ++at_.sending;
    }
    absl::Cord message = Serialize(std::exchange(at_.request, {}));
    for (auto& [field, payload] : payloads) message.Append(AsField(field, std::move(payload)));
    return message;
  }

  absl::Status Consume(CallContext& context, const absl::Cord& wire, Done done) {
    int data_field = -1;
    if constexpr (requires { Response::kDataFieldNumber; }) data_field = Response::kDataFieldNumber;
    Response response;
    GF_ASSIGN_OR_RETURN(Chunk chunk, Chunk::Parse(wire, {&data_field, 1}, response));
    uint64_t size = chunk.payload(0).remaining();
    bool ends_item = response.has_timing();
    if (response.has_timing()) context.AddTiming(response.timing());
    if constexpr (kHasItems) {
      if (response.has_timing()) return absl::OkStatus();
      if (response.has_partial()) size = 0;
      ends_item = response.item_done();
    }
    if (open_.empty() || size > open_[0]->out_memory().size() - at_.received)
      return absl::DataLossError("the daemon sent more than was asked for");
    const std::span rest = open_[0]->out_memory().subspan(at_.received);
    if (size > 0) context.has_output = true;
    chunk.payload(0).Read(rest.first(size));
    at_.received += size;
    context.Advance(size);
    if (!ends_item) return absl::OkStatus();
    if (at_.sending == 0 || size < rest.size())
      return absl::DataLossError("the daemon ended a result too soon");
    open_.pop_front();
    --at_.sending;
    at_.received = 0;
    done(response);
    return absl::OkStatus();
  }

  // Where one attempt at the call stands.
  struct Position {
    Request request;        // the next, less its payloads
    size_t sending = 0;     // an index into `open_`
    uint64_t sent = 0;      // elements of that item
    uint64_t received = 0;  // bytes of the first item
    uint64_t last_bytes = 0;
  };

  const char* const method_;
  const Request header_;
  const std::vector<int> fields_;
  std::deque<const Operands*> open_;  // taken, and not yet answered
  Position at_;
};

}  // namespace gpuferry
