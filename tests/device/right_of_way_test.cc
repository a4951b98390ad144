#include "server/device/cuda/right_of_way.h"

#include <gtest/gtest.h>

#include <mutex>
#include <shared_mutex>
#include <thread>
#include <vector>

#include "absl/time/clock.h"

namespace gpuferry::server {
namespace {

// glibc lets new readers pass a writer that waits, so these would keep it out until they stop.
TEST(RightOfWayTest, AClaimGetsPastCallsThatOverlap) {
  RightOfWay way;
  std::shared_mutex driver;
  const Stopwatch watch;
  const absl::Duration busy_for = absl::Seconds(20);
  std::vector<std::jthread> others(16);
  for (std::jthread& other : others) {
    other = std::jthread([&](const std::stop_token& stop) {
      while (!stop.stop_requested() && watch.elapsed() < busy_for) {
        way.GiveWay();
        const std::shared_lock lock(driver);
        absl::SleepFor(absl::Milliseconds(3));
      }
    });
  }
  for (int i = 0; i < 10; ++i) {
    absl::SleepFor(absl::Milliseconds(20));
    const RightOfWay::Claim claim(way);
    const std::lock_guard lock(driver);
  }
  EXPECT_LT(watch.elapsed(), busy_for);
}

TEST(RightOfWayTest, AClaimThatIsStuckLeavesTheOthersMostOfTheTime) {
  RightOfWay way;
  const RightOfWay::Claim claim(way);
  absl::Duration waited;
  const Stopwatch all;
  while (all.elapsed() < 5 * RightOfWay::kPeriod) {
    const Stopwatch watch;
    way.GiveWay();
    waited += watch.elapsed();
    absl::SleepFor(absl::Milliseconds(1));
  }
  EXPECT_GT(waited, RightOfWay::kLongestWait);
  EXPECT_LT(waited, all.elapsed() / 2);
}

}  // namespace
}  // namespace gpuferry::server
