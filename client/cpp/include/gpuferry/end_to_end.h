#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "gpuferry/statistics.h"

namespace gpuferry {

// Transfers of one size in one direction, as the client sees them.
struct EndToEnd {
  uint64_t size_bytes = 0;
  bool upload = false;
  std::string path;  // as Report::transport
  Statistics total;
  // The same messages over the same connections, but discarded instead of staged and copied.
  std::optional<Statistics> network;
  // CPU copies to and from pinned memory, shared among the stripes. Absent where there are none.
  std::optional<Statistics> staging;
  // The daemon served someone else meanwhile.
  bool disturbed = false;
  std::string carrier = {};  // as Report::carrier
};

}  // namespace gpuferry
