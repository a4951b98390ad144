#include "server/engine/turns.h"

#include <atomic>
#include <thread>

#include "tests/support/backend.h"

namespace gpuferry::server {
namespace {

absl::Status Never() { return absl::OkStatus(); }

TEST(Turns, WaitersAreServedInOrderAndMayGiveUp) {
  Turns turns(1, std::chrono::hours(1));
  Turns::Holder first(turns);
  ASSERT_TRUE(first.TryHold());
  EXPECT_FALSE(Turns::Holder(turns).TryHold());
  EXPECT_TRUE(Fails(Turns::Holder(turns).Wait([] { return absl::CancelledError(); }),
                    absl::StatusCode::kCancelled));

  std::vector<int> order;
  std::array<std::atomic<bool>, 3> queued{};
  std::vector<std::jthread> threads(queued.size());
  for (int i = 0; i < 3; ++i) {
    threads[i] = std::jthread([&, i] {
      Turns::Holder holder(turns);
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

TEST(Turns, AStuckHolderLosesItsTurnAndCannotEndTheNext) {
  Turns turns(1, std::chrono::milliseconds(300));
  Turns::Holder stuck(turns);
  Turns::Holder next(turns);
  ASSERT_TRUE(stuck.TryHold());
  ASSERT_OK(next.Wait(Never));
  stuck.Release();
  EXPECT_FALSE(stuck.TryHold());
}

}  // namespace
}  // namespace gpuferry::server
