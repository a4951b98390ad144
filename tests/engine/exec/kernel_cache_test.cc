#include "server/engine/exec/kernel_cache.h"

#include <thread>

#include "server/expr/checker.h"
#include "tests/support/backend.h"
#include "tests/support/faulty_device.h"

namespace gpuferry::server {
namespace {

class KernelCacheTest : public BackendTest {
 protected:
  // A different program for each number.
  absl::StatusOr<std::shared_ptr<const Kernel>> Get(int number,
                                                    const absl::Status& interrupt = {}) {
    std::string text = "x";
    for (int bit = 0; bit < 9; ++bit) text += (number >> bit & 1) != 0 ? "+x" : "-x";
    return cache_->Get(Check(text, {{{"x", Dtype::kInt32}}})->program, [&] { return interrupt; });
  }

  void Start() {
    device_ = InjectFaults(std::move(device_), faults_);
    cache_.emplace(*device_);
  }

  Faults faults_;
  std::optional<KernelCache> cache_;
};

TEST_P(KernelCacheTest, ItDropsTheLeastRecentlyUsedAndRemembersNoFailure) {
  Start();
  faults_.FailAfter(0);
  EXPECT_TRUE(Fails(Get(0), absl::StatusCode::kInternal));
  const std::weak_ptr<const Kernel> busy = Get(0).value();
  const std::weak_ptr<const Kernel> idle = Get(1).value();
  for (int number = 2; std::cmp_less_equal(number, KernelCache::kCapacity); ++number) {
    EXPECT_FALSE(idle.expired());
    ASSERT_OK(Get(0));
    ASSERT_OK(Get(number));
  }
  EXPECT_TRUE(idle.expired());
  EXPECT_FALSE(busy.expired());
  EXPECT_EQ(cache_->compiled(), KernelCache::kCapacity + 1);
}

TEST_P(KernelCacheTest, ACompileHoldsUpOnlyThoseWhoWantItsKernel) {
  Start();
  ASSERT_OK(Get(0));
  faults_.Hold(true);
  faults_.FailAfter(1);  // A second compile would fail.
  std::atomic<int> cancelled = 0;
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread(
        [&] { cancelled += absl::IsCancelled(Get(1, absl::CancelledError()).status()); });
  }
  EXPECT_TRUE(Eventually([&] { return cancelled == 2; }));
  EXPECT_OK(Get(0));
  faults_.Hold(false);
  threads.clear();
  EXPECT_OK(Get(1));
  EXPECT_EQ(cache_->compiled(), 2);
}

ON_BACKENDS(KernelCacheTest, "cpu");

}  // namespace
}  // namespace gpuferry::server
