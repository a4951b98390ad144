#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "client/cpp/src/formula.h"
#include "gpuferry/base/reduction.h"

namespace gpuferry {

// Elements of a formula on their way through StreamEvaluate.
struct StreamItem {
  StreamItem(const Formula& formula, uint64_t first, uint64_t element_count);

  uint64_t count;
  std::vector<std::span<const std::byte>> inputs;
  std::span<std::byte> out;
  std::optional<Partial> partial;  // filled in for a reduction
};

// Sends items on one call until `next` gives null, and calls `done` for each in turn.
absl::Status StreamItems(Session& session, Operation& operation,
                         const v1::StreamEvaluateHeader& header,
                         const std::function<StreamItem*()>& next,
                         const std::function<void()>& done);

}  // namespace gpuferry
