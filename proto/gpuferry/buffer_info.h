#pragma once

#include <cstdint>
#include <string>

#include "absl/time/time.h"

#include "gpuferry/array.h"

namespace gpuferry {

// The values are those of gpuferry.v1.MemoryKind, which describes them.
enum class MemoryKind { kDevice = 1, kHost, kShared };

inline const char* NameOf(MemoryKind kind) {
  return kind == MemoryKind::kDevice ? "device" : kind == MemoryKind::kHost ? "host" : "shared";
}

// A buffer's description at one moment. gpuferry.v1.Buffer describes the fields.
struct BufferInfo {
  std::string id;
  ArraySpec spec;
  uint64_t size_bytes = 0;
  absl::Duration expires_in;
  bool pending = false;
  MemoryKind kind = MemoryKind::kDevice;
};

}  // namespace gpuferry
