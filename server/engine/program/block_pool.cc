#include "server/engine/program/block_pool.h"

#include <algorithm>
#include <utility>

#include "gpuferry/base/status_macros.h"

namespace gpuferry::server {
namespace {

// A block that stays idle for this many marks is not part of a repeating pattern.
constexpr uint64_t kMaxIdleMarks = 32;
constexpr uint64_t kMaxIdleBytes = 4 * kGiB;

}  // namespace

Storage::Storage(BlockPool& owner, Allocation block)
    : pool(owner), data(block.data()), allocation(std::move(block)) {}

Storage::Storage(BlockPool& owner, BufferRef borrowed, uint64_t offset)
    : pool(owner), data(borrowed->data() + offset), buffer(std::move(borrowed)) {}

Storage::~Storage() { buffer ? pool.Hold(std::move(buffer)) : pool.Return(std::move(allocation)); }

bool Storage::Reclaim(uint64_t size) {
  if (!buffer) return true;
  if (IsShared() || buffer->size() != size) return false;
  allocation = std::move(std::const_pointer_cast<Buffer>(std::exchange(buffer, {}))->allocation);
  return true;
}

std::shared_ptr<Storage> BlockPool::Reuse(uint64_t size) {
  const auto found = idle_.find(size);
  if (found == idle_.end() || found->second.empty()) return nullptr;
  auto storage = std::make_shared<Storage>(*this, std::move(found->second.back().block));
  found->second.pop_back();
  idle_bytes_ -= size;
  return storage;
}

absl::StatusOr<std::shared_ptr<Storage>> BlockPool::Allocate(uint64_t size) {
  GF_ASSIGN_OR_RETURN(Allocation block, allocator_.Allocate(account_, Placement::kUncleared, size));
  return std::make_shared<Storage>(*this, std::move(block));
}

void BlockPool::Return(Allocation block) {
  const uint64_t size = block.memory ? block.memory->bytes().size() : 0;
  if (size == 0) return;
  idle_[size].push_back({marks_, std::move(block)});
  idle_bytes_ += size;
}

void BlockPool::OnMarkReached() {
  ++marks_reached_;
  std::erase_if(held_, [&](const auto& entry) { return entry.first < marks_reached_; });
  if (marks_reached_ % kMaxIdleMarks != 0) return;
  absl::erase_if(idle_, [&](auto& entry) {
    idle_bytes_ -= entry.first * std::erase_if(entry.second, [&](const Idle& idle) {
                     return idle.since + kMaxIdleMarks < marks_reached_;
                   });
    return entry.second.empty();
  });
}

void BlockPool::ReleaseAll() {
  idle_.clear();
  idle_bytes_ = 0;
  held_.clear();
}

bool BlockPool::IsBloated() const {
  const auto crowds = [&](const Budget& budget) {
    return idle_bytes_ > std::min(budget.limit() / 4, budget.limit() - budget.used());
  };
  return idle_bytes_ > kMaxIdleBytes || crowds(allocator_.device_budget()) ||
         crowds(account_.memory);
}

}  // namespace gpuferry::server
