#include "server/engine/exec/bulk_scheduler.h"

#include <atomic>
#include <thread>

#include "tests/support/backend.h"

namespace gpuferry::server {
namespace {

absl::Status Never() { return absl::OkStatus(); }

TEST(BulkScheduler, WaitersAreServedInOrderAndMayGiveUp) {
  BulkScheduler turns(1, std::chrono::hours(1));
  BulkScheduler::Holder first(turns);
  ASSERT_TRUE(first.TryHold());
  EXPECT_FALSE(BulkScheduler::Holder(turns).TryHold());
  EXPECT_TRUE(Fails(BulkScheduler::Holder(turns).Wait([] { return absl::CancelledError(); }),
                    absl::StatusCode::kCancelled));

  std::vector<int> order;
  std::array<std::atomic<bool>, 3> queued{};
  std::vector<std::jthread> threads(queued.size());
  for (int i = 0; i < 3; ++i) {
    threads[i] = std::jthread([&, i] {
      BulkScheduler::Holder holder(turns);
      EXPECT_OK(holder.Wait([&] {
        queued[i] = true;
        return absl::OkStatus();
      }));
      order.push_back(i);
    });
    EXPECT_TRUE(Eventually([&] { return queued[i].load(); }));
  }
  first.Release();
  threads.clear();
  EXPECT_THAT(order, testing::ElementsAre(0, 1, 2));
}

TEST(BulkScheduler, AStuckHolderLosesItsTurnAndCannotEndTheNext) {
  BulkScheduler turns(1, std::chrono::milliseconds(300));
  BulkScheduler::Holder stuck(turns);
  BulkScheduler::Holder next(turns);
  ASSERT_TRUE(stuck.TryHold());
  ASSERT_OK(next.Wait(Never));
  stuck.Release();
  EXPECT_FALSE(stuck.TryHold());
}

}  // namespace
}  // namespace gpuferry::server
