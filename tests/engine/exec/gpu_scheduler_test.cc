#include "server/engine/exec/gpu_scheduler.h"

#include <atomic>
#include <thread>

#include "absl/time/clock.h"

#include "tests/support/backend.h"

namespace gpuferry::server {
namespace {

using Turn = GpuScheduler::Turn;

absl::Status Never() { return absl::OkStatus(); }

TEST(GpuScheduler, TheNamelessIdentityNeverWaitsButIsCounted) {
  GpuScheduler scheduler({.width = 1});
  Account anyone;
  Turn first(scheduler, anyone), second(scheduler, anyone);
  const auto refuse = [] { return absl::CancelledError(); };
  EXPECT_OK(first.Take(refuse));
  EXPECT_OK(second.Take(refuse));
  absl::SleepFor(2 * GpuScheduler::kQuantum);
  EXPECT_FALSE(first.IsOver());
  EXPECT_GE(anyone.gpu_time(), 2 * GpuScheduler::kQuantum);
}

TEST(GpuScheduler, AWaiterEndsTheTurnOfOneWhoHasHadMore) {
  GpuScheduler scheduler({.width = 2});
  Account alice("alice"), bob("bob");
  Turn hers(scheduler, alice);
  ASSERT_OK(hers.Take(Never));
  absl::SleepFor(2 * GpuScheduler::kQuantum);
  EXPECT_FALSE(hers.IsOver());
  std::atomic<bool> done = false;
  const std::jthread waiter([&] {
    Turn his(scheduler, bob);
    EXPECT_OK(his.Take(Never));
    while (!done) absl::SleepFor(absl::Milliseconds(1));
  });
  while (!hers.IsOver()) std::this_thread::yield();
  hers.Release();
  done = true;
}

TEST(GpuScheduler, ALongStepKeepsItsTurnAndAWaiterMayGiveUp) {
  GpuScheduler scheduler({.width = 1});
  Account alice("alice"), bob("bob");
  Turn hers(scheduler, alice), his(scheduler, bob);
  ASSERT_OK(hers.Take(Never));
  const Turn::Working long_step(hers);
  const Stopwatch watch;
  const auto impatient = [&] {
    return watch.elapsed() > 2 * GpuScheduler::kLapse ? absl::CancelledError() : absl::OkStatus();
  };
  EXPECT_TRUE(Fails(his.Take(impatient), absl::StatusCode::kCancelled));
  EXPECT_FALSE(his.held());
  EXPECT_FALSE(hers.IsOver());
}

TEST(GpuScheduler, ASilentHolderHoldsNobodyUpForLong) {
  GpuScheduler scheduler({.width = 1});
  Account alice("alice"), bob("bob");
  Turn hers(scheduler, alice), his(scheduler, bob);
  const Stopwatch watch;
  ASSERT_OK(hers.Take(Never));
  ASSERT_OK(his.Take(Never));
  EXPECT_GE(watch.elapsed(), GpuScheduler::kLapse);
}

TEST(GpuScheduler, CoresServeSeveralIdentitiesAtOnce) {
  GpuScheduler scheduler({.width = 2, .mixes = true});
  Account alice("alice"), bob("bob");
  Turn hers(scheduler, alice), his(scheduler, bob), third(scheduler, bob);
  const Turn::Working one(hers), other(his);
  const auto refuse = [] { return absl::CancelledError(); };
  EXPECT_OK(hers.Take(refuse));
  EXPECT_OK(his.Take(refuse));
  EXPECT_TRUE(Fails(third.Take(refuse), absl::StatusCode::kCancelled));
}

TEST(GpuScheduler, ManyCallsGetNoMoreThanOne) {
  GpuScheduler scheduler({.width = 2});
  Account many("many"), one("one");
  const auto work = [&](Account& account) {
    Turn turn(scheduler, account);
    while (many.gpu_time() + one.gpu_time() < absl::Seconds(2)) {
      if (!turn.held()) {
        ASSERT_OK(turn.Take(Never));
      }
      absl::SleepFor(absl::Milliseconds(2));
      if (turn.IsOver()) turn.Release();
    }
  };
  {
    std::vector<std::jthread> threads(21);
    for (std::jthread& thread : threads)
      thread = std::jthread(work, std::ref(&thread == threads.data() ? one : many));
  }
  EXPECT_NEAR(absl::FDivDuration(one.gpu_time(), one.gpu_time() + many.gpu_time()), 0.5, 0.1);
}

}  // namespace
}  // namespace gpuferry::server
