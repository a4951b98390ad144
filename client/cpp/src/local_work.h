#pragma once

// Element-wise work with a daemon on this host. Arrays in shared memory are used where they lie;
// ordinary ones pass through the ring.

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "client/cpp/src/session.h"
#include "gpuferry/array_ref.h"

namespace gpuferry {

// One array of the work: in a buffer at `position`, or else in the caller's `memory`.
struct LocalArray {
  template <typename Byte>
  static LocalArray Of(const ArrayRef<Byte>& array) {
    LocalArray local = {SizeOf(array.spec.dtype), array.bytes};
    local.position.set_buffer_id(array.buffer_id);
    local.whole_shared = array.kind == MemoryKind::kShared;
    return local;
  }
  bool in_buffer() const { return !position.buffer_id().empty(); }

  size_t element_size;
  std::span<const std::byte> memory;
  v1::BufferPosition position;
  bool whole_shared = false;
};

struct LocalWork {
  // Has the daemon work on `count` elements from number `first` of the whole. `positions`
  // say where they are, in the order of `arrays`.
  using Request = std::function<absl::Status(std::span<const v1::BufferPosition> positions,
                                             uint64_t first, uint64_t count, absl::Duration spin)>;

  std::vector<LocalArray> arrays;
  bool last_is_output = true;
  uint64_t count = 0;
  Request request;
};

// False if a failure to get shared memory would have stopped a gRPC transfer too.
bool IsAboutSharing(const absl::Status& failure);

v1::BufferView MakeView(const v1::BufferPosition& position, Dtype dtype, uint64_t count);

// Returns nothing, having done nothing, if the work should go over gRPC instead.
std::optional<absl::Status> TryLocally(Session& session, Operation& operation, LocalWork work);

}  // namespace gpuferry
