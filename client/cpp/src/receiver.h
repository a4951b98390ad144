#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <string>

#include "absl/strings/str_cat.h"

#include "client/cpp/src/operation.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/chunk_codec.h"

namespace gpuferry {

// Copies an inline result, and insists that it fills `to`.
inline absl::Status CopyResult(const std::string& raw, std::span<std::byte> to) {
  if (raw.size() != to.size()) {
    return absl::DataLossError(
        absl::StrCat("the daemon sent ", raw.size(), " bytes instead of ", to.size()));
  }
  std::ranges::copy(std::as_bytes(std::span(raw)), to.begin());
  return absl::OkStatus();
}

// Gathers the `data` of a stream of responses into memory, and insists on exactly that much.
template <typename Response>
class Receiver {
 public:
  Receiver(Operation& operation, std::span<std::byte> to) : operation_(operation), rest_(to) {}

  absl::Status operator()(const absl::Cord& wire) {
    constexpr std::array<int, 1> kPayload = {Response::kDataFieldNumber};
    Response response;
    GF_ASSIGN_OR_RETURN(Chunk chunk, Chunk::Parse(wire, kPayload, response));
    const uint64_t size = chunk.payload(0).remaining();
    if (size > rest_.size()) return absl::DataLossError("the daemon sent more than was asked for");
    if (size > 0) operation_.NoteOutput();
    chunk.payload(0).Read(rest_.first(size));
    rest_ = rest_.subspan(size);
    operation_.Advance(size);
    if (response.has_timing()) operation_.AddTiming(response.timing());
    return absl::OkStatus();
  }

  absl::Status CheckComplete() const {
    if (rest_.empty()) return absl::OkStatus();
    return absl::DataLossError(absl::StrCat("the daemon sent ", rest_.size(), " bytes too few"));
  }

 private:
  Operation& operation_;
  std::span<std::byte> rest_;
};

}  // namespace gpuferry
