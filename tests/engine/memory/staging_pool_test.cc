#include "server/engine/memory/staging_pool.h"

#include <atomic>
#include <thread>

#include "server/device/cpu/cpu_device.h"
#include "tests/support/backend.h"

namespace gpuferry::server {
namespace {

class StagingPoolTest : public testing::Test {
 protected:
  std::vector<Slot> TakeAll() {
    std::vector<Slot> slots;
    while (auto slot = pool_->TryAcquire()) slots.push_back(*std::move(slot));
    return slots;
  }

  std::unique_ptr<Device> device_ = OpenCpuDevice();
  std::unique_ptr<StagingPool> pool_ = StagingPool::Create(*device_, 64 * kKiB).value();
};

TEST_F(StagingPoolTest, RefusesAbsurdSizes) {
  for (const uint64_t size : {uint64_t{0}, 64 * kKiB - 1, uint64_t{1} << 60}) {
    EXPECT_TRUE(Fails(StagingPool::Create(*device_, size), absl::StatusCode::kInvalidArgument));
  }
}

TEST_F(StagingPoolTest, ServesWaitersInOrder) {
  std::vector<Slot> slots = TakeAll();
  std::vector<int> order;
  std::atomic<int> waiting = 0;
  std::vector<std::jthread> threads;
  for (int i = 0; i < 5; ++i) {
    threads.emplace_back([&, i] {
      const auto slot = pool_->Acquire([&] {
        int expected = i;
        waiting.compare_exchange_strong(expected, i + 1);
        return absl::OkStatus();
      });
      order.push_back(i);  // The one free slot serves as the lock.
    });
    ASSERT_TRUE(Eventually([&] { return waiting == i + 1; }));
  }
  slots.pop_back();
  threads.clear();
  EXPECT_THAT(order, testing::ElementsAre(0, 1, 2, 3, 4));
}

TEST_F(StagingPoolTest, AWaitEndsWithItsInterrupt) {
  std::vector<Slot> slots = TakeAll();
  EXPECT_TRUE(Fails(pool_->Acquire([] { return absl::DeadlineExceededError("late"); }),
                    absl::StatusCode::kDeadlineExceeded, "waiting for a pinned slot"));
  slots.clear();
  EXPECT_EQ(pool_->slots_in_use(), 0);
}

TEST_F(StagingPoolTest, LendsOnlyHalf) {
  for (int round = 0; round < 2; ++round) {
    std::vector<Slot> slots = TakeAll();
    ASSERT_EQ(slots.size(), 4);
    EXPECT_EQ(std::ranges::count_if(slots, &Slot::TryLend), 2);
  }
}

}  // namespace
}  // namespace gpuferry::server
