#pragma once

#include <cstdint>
#include <string>

#include "absl/time/time.h"

#include "gpuferry/array.h"

namespace gpuferry {

// A buffer's description at one moment. gpuferry.v1.Buffer describes the fields.
struct BufferInfo {
  std::string id;
  ArraySpec spec;
  uint64_t size_bytes = 0;
  absl::Duration expires_in;
  bool pending = false;
};

}  // namespace gpuferry
