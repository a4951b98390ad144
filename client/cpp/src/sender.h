#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "client/cpp/src/loan.h"
#include "client/cpp/src/operation.h"
#include "gpuferry/array.h"
#include "gpuferry/wire/chunk_codec.h"

namespace gpuferry {

// Cuts memory into a stream of requests, the first of which has `header`. It holds a Loan, so
// declare it before the call.
class Sender {
 public:
  static constexpr uint64_t kChunkBytes = 2 * kMiB;  // one of the daemon's slots

  Sender(Operation& operation, const google::protobuf::MessageLite& header, int field,
         std::span<const std::byte> bytes)
      : operation_(operation), header_(&header), field_(field), rest_(bytes) {}

  std::optional<absl::Cord> operator()() {
    operation_.Advance(sent_);
    if (header_ == nullptr && rest_.empty()) return std::nullopt;
    absl::Cord chunk;
    if (header_ != nullptr) chunk = Serialize(*std::exchange(header_, nullptr));
    sent_ = std::min<uint64_t>(rest_.size(), kChunkBytes);
    chunk.Append(AsField(field_, loan_.Lend(rest_.first(sent_))));
    rest_ = rest_.subspan(sent_);
    return chunk;
  }

 private:
  Operation& operation_;
  const google::protobuf::MessageLite* header_;
  const int field_;
  std::span<const std::byte> rest_;
  uint64_t sent_ = 0;
  Loan loan_;
};

}  // namespace gpuferry
