#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"

#include "server/engine/memory/allocator.h"
#include "server/engine/memory/buffer_table.h"

namespace gpuferry::server {

class BlockPool;

// The memory of one array: a block of the session's, or else part of a buffer.
struct Storage {
  Storage(BlockPool& owner, Allocation block);
  Storage(BlockPool& owner, BufferRef borrowed, uint64_t offset);
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  // Other calls can read and write it.
  bool IsShared() const { return buffer.use_count() > 1; }
  // Takes the memory out of a buffer that has been freed. True if `allocation` has it afterwards.
  bool Reclaim(uint64_t size);

  BlockPool& pool;
  std::byte* const data;
  Allocation allocation;
  BufferRef buffer;
};

// Device memory for work on one stream. A freed block can be used again at once, since later work
// runs later; it goes back to the daemon only when the work queued before is done. Time is counted
// in marks on that stream. Idle blocks count against the limits too. For one thread.
class BlockPool {
 public:
  BlockPool(Allocator& allocator, Account& account) : allocator_(allocator), account_(account) {}

  // Null if no idle block has this size.
  std::shared_ptr<Storage> Reuse(uint64_t size);
  // With any contents.
  absl::StatusOr<std::shared_ptr<Storage>> Allocate(uint64_t size);
  // Keeps `owner` alive for the work that has been queued.
  void Hold(std::shared_ptr<const void> owner) { held_.emplace_back(marks_, std::move(owner)); }

  void OnMarkQueued() { ++marks_; }
  void OnMarkReached();
  // Requires that the stream is idle.
  void ReleaseAll();

  bool IsBloated() const;
  bool IsEmpty() const { return idle_bytes_ == 0 && held_.empty(); }

 private:
  friend Storage;

  struct Idle {
    uint64_t since;
    Allocation block;
  };

  void Return(Allocation block);

  Allocator& allocator_;
  Account& account_;
  absl::flat_hash_map<uint64_t, std::vector<Idle>> idle_;  // by size; the oldest first
  uint64_t idle_bytes_ = 0;
  std::vector<std::pair<uint64_t, std::shared_ptr<const void>>> held_;
  uint64_t marks_ = 0;
  uint64_t marks_reached_ = 0;
};

}  // namespace gpuferry::server
